package e2bhttp

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// The default timeouts, for a request without one.
const (
	defaultTimeoutV1 = 15 * time.Second
	defaultTimeoutV2 = 300 * time.Second
)

func (h *Handler) createV1(x *exchange) error { return h.create(x, defaultTimeoutV1) }
func (h *Handler) createV2(x *exchange) error { return h.create(x, defaultTimeoutV2) }

func (h *Handler) create(x *exchange, defaultTimeout time.Duration) error {
	spec, err := h.readSpecSerialized(x, defaultTimeout)
	if err != nil {
		return err
	}
	if h.fence != nil && spec.KeyID != "" {
		confirm, release, err := h.fence.Pin(spec.KeyID)
		if err != nil {
			return err
		}
		defer release()
		spec.Confirm = confirm
	}

	if spec.RequestHash == "" {
		forbidRetry(x)
	}
	var warnings []network.Problem
	spec.OnAdmit = func(a network.Admission) { warnings = a.Warnings }
	sb, err := h.sandboxes.Create(x.r.Context(), spec)
	switch apiErr := AsError(err); {
	case err == nil:
		x.w.Header().Del("Should-Retry")
		created := h.newConnection(x, &sb)
		created.NetworkWarnings = withNetworkPrefix(warnings)
		return reply(x, http.StatusCreated, created)
	case spec.ID != "" && apiErr.Is(sandbox.ErrExists):
		return &Error{Status: http.StatusConflict, Code: "idempotency_request_mismatch",
			Message: "the Idempotency-Key was used with another body; use a new key"}
	case spec.ID != "" && apiErr.Is(sandbox.ErrConflict):
		x.w.Header().Set("Should-Retry", "true")
		x.w.Header().Set("Retry-After", "1")
		return &Error{Status: http.StatusConflict, Code: "idempotency_in_progress",
			Message: "a request with this Idempotency-Key is in progress; try again shortly"}
	case apiErr.Code == string(network.CodeAboveCeiling):
		return inNetworkObject(err)
	}
	return err
}

// forbidRetry is called before a create's first write. After that write, a failed
// request may have created something, and the SDK's retry would create a duplicate.
func forbidRetry(x *exchange) { x.w.Header().Set("Should-Retry", "false") }

// readSpecSerialized decodes one large body at a time for each tenant, because maps of
// short strings take many times the size of their JSON.
func (h *Handler) readSpecSerialized(x *exchange, defaultTimeout time.Duration) (spec sandbox.Spec, err error) {
	if len(x.body) <= smallBodyBytes {
		return h.readSpec(x, defaultTimeout)
	}
	err = h.largeBodies.Do(x.r.Context(), x.tenant(), func() (err error) {
		spec, err = h.readSpec(x, defaultTimeout)
		return err
	})
	return spec, err
}

func (h *Handler) readSpec(x *exchange, defaultTimeout time.Duration) (sandbox.Spec, error) {
	var extra map[string]network.Secret
	request, err := decode[wire.CreateSettings](x.body, func(name string, value jsonscan.Value) error {
		// E2B's newest schema ignores "secure" too.
		if name != "network" && name != "allow_internet_access" && name != "secure" && value.Kind() != jsonscan.Null {
			if extra == nil {
				extra = map[string]network.Secret{}
			}
			extra[name] = network.NewSecret(string(value))
		}
		return nil
	})
	config, networkErr := h.sandboxes.Profile().ParseCreate(x.body)
	iam, extraErr := readExtra(extra)
	if err := joinProblems(joinProblems(err, extraErr), networkErr); err != nil {
		return sandbox.Spec{}, err
	}
	config.Egress.Rules = x.caller.marked(config.Egress.Rules)
	spec := sandbox.Spec{
		Owner: x.caller.Owner, KeyID: x.caller.KeyID, TemplateID: request.TemplateID,
		Timeout: secondsOr(request.Timeout, defaultTimeout), Metadata: request.Metadata,
		Network: config, IAM: iam, Env: request.Env, Extra: extra,
		Lifecycle: sandbox.Lifecycle{
			AutoPause:  request.AutoPause,
			DiskOnly:   request.AutoPause && isFalse(request.AutoPauseMemory),
			AutoResume: request.AutoResume.Enabled,
		},
	}
	if key := x.r.Header.Get("Idempotency-Key"); key != "" {
		// The key determines the ID, so every replica finds the first attempt. The
		// hash is keyed because the body holds secrets.
		spec.ID = h.digest("e2bnet sandbox id", spec.Owner, key)[:20]
		spec.RequestHash = h.digest("e2bnet request", key, string(x.body))
	}
	return spec, nil
}

// digest returns an HMAC of parts under the token key, as lowercase letters and
// digits.
func (h *Handler) digest(parts ...string) string {
	mac := hmac.New(sha256.New, []byte(h.tokenKey.Reveal()))
	for _, part := range parts {
		sum := sha256.Sum256([]byte(part)) // fixed length, so the boundaries between parts are unambiguous
		mac.Write(sum[:])
	}
	return strings.ToLower(base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(mac.Sum(nil)))
}

func secondsOr(seconds *int32, fallback time.Duration) time.Duration {
	if seconds == nil {
		return fallback
	}
	return time.Duration(*seconds) * time.Second
}

func isFalse(value *bool) bool { return value != nil && !*value }

// inNetworkObject names the fields of a config by their paths in a create's body.
func inNetworkObject(err error) error {
	var invalid *network.ValidationError
	if !errors.As(err, &invalid) {
		return err
	}
	return &network.ValidationError{Problems: withNetworkPrefix(invalid.Problems), Omitted: invalid.Omitted}
}

func withNetworkPrefix(problems []network.Problem) []network.Problem {
	problems = slices.Clone(problems)
	for i := range problems {
		problems[i].Field = "network." + problems[i].Field
	}
	return problems
}
