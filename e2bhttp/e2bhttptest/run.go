// Package e2bhttptest checks whether a server implements E2B's API for sandboxes
// and their networks. It needs only the server's URL and a key.
//
// The checks examine the API's responses. They send no traffic from a sandbox, so
// they cannot tell whether a policy is enforced. They create about 90 sandboxes,
// at most three at a time, and a few API keys and secrets, and remove them all.
package e2bhttptest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
)

// Options says which server to check. Nothing comes from the environment.
type Options struct {
	// URL, which may have a path prefix, and APIKey are required.
	URL    string
	APIKey network.Secret
	// OtherKey, if set, is a key that must not see APIKey's sandboxes. Without
	// it, the check that needs one tries to create one.
	OtherKey network.Secret
	// TemplateID is the template of the sandboxes. Empty means "base".
	TemplateID string
	// HTTPClient sends the requests. Nil means a default client. Each request gets at
	// most a minute, and no redirect is followed.
	HTTPClient *http.Client
}

// LogValue logs o without its keys.
func (o Options) LogValue() slog.Value {
	return slog.GroupValue(slog.String("templateID", o.TemplateID))
}

// check tests one behavior. It ends early by calling session.fail or session.unsupported.
type check struct {
	name string
	run  func(*session)
}

func checks(g Group) []check {
	switch g {
	case GroupE2B:
		return slices.Concat(sandboxChecks(), networkChecks(), iamChecks(), keyChecks(), secretChecks())
	case GroupStricter:
		return slices.Concat(stricterChecks(), safetyChecks())
	default:
		return slices.Concat(additionChecks(), extensionChecks(), patchChecks(), restrictedKeyChecks())
	}
}

func groups() []Group { return []Group{GroupE2B, GroupStricter, GroupAdditions} }

// Run runs the checks, one at a time. A failed check is not an error: see
// [Report.Conforms]. Run returns an error if the options are invalid, the server
// is unreachable or rejects the key, or ctx ends. The Report then holds the checks
// that ran. In every case, Run first removes what it created.
func Run(ctx context.Context, o Options) (Report, error) {
	if o.HTTPClient == nil {
		o.HTTPClient = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment}}
		defer o.HTTPClient.CloseIdleConnections()
	}
	t, err := newTarget(o)
	if err != nil {
		return Report{}, fmt.Errorf("e2bhttptest: %w", err)
	}
	if err := t.checkAccess(ctx); err != nil {
		return Report{}, fmt.Errorf("e2bhttptest: %w", err)
	}
	report := Report{Results: t.runChecks(ctx)}
	report.Leftovers = t.sweep(ctx)
	return report, ctx.Err()
}

// Test is Run in a Go test. Each check is a subtest, which fails if the check
// does, in any Group. Skip a group with go test's -skip flag.
func Test(t *testing.T, o Options) {
	t.Helper()
	report, err := Run(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	for _, result := range report.Results {
		t.Run(string(result.Group)+"/"+result.Name, func(t *testing.T) {
			switch result.Status {
			case Fail:
				t.Errorf("%s\n%s", result.Detail, result.Transcript)
			case NotSupported:
				t.Logf("%s: %s", result.Status, result.Detail)
			}
		})
	}
	if len(report.Leftovers) > 0 {
		t.Errorf("could not remove %s", strings.Join(report.Leftovers, ", "))
	}
}

// target is the server under test, during one run.
type target struct {
	url, key, otherKey, template string
	http                         http.Client
	// runID is in the metadata of each sandbox of this run.
	runID     string
	redactor  redactor
	created   int
	leftovers []string
}

func newTarget(o Options) (*target, error) {
	t := &target{
		template: cmp.Or(strings.TrimSpace(o.TemplateID), "base"), http: *o.HTTPClient, runID: randomName(),
	}
	t.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	t.http.Timeout = min(cmp.Or(t.http.Timeout, time.Minute), time.Minute)
	var err error
	if t.url, err = wire.ParseBaseURL(o.URL); err != nil {
		return nil, fmt.Errorf("the URL %w", err)
	}
	if t.key, err = wire.ParseAPIKey(o.APIKey.Reveal()); err != nil {
		return nil, fmt.Errorf("the key %w", err)
	}
	if t.otherKey, err = wire.ParseAPIKey(o.OtherKey.Reveal()); err != nil && !o.OtherKey.IsZero() {
		return nil, fmt.Errorf("the other key %w", err)
	}
	if t.otherKey == t.key {
		return nil, errors.New("the other key is the same as the key; give another owner's, or none")
	}
	t.redactor.add(t.key, t.otherKey)
	return t, nil
}

// randomName has the form of a sandbox's ID.
func randomName() string { return strings.ToLower(rand.Text()[:20]) }

// checkAccess stops the run early if every check would fail for the same reason.
func (t *target) checkAccess(ctx context.Context) error {
	result := t.session(ctx).runCheck(func(s *session) {
		if a := s.do(http.MethodGet, sandboxPath(randomName()), ""); a.status == http.StatusUnauthorized {
			s.fail("the server rejects the key; give a current one")
		}
	})
	if result.Status == Fail {
		return cmp.Or(ctx.Err(), errors.New(result.Detail))
	}
	return nil
}

func (t *target) runChecks(ctx context.Context) []Result {
	var results []Result
	for _, group := range groups() {
		for _, check := range checks(group) {
			result := t.session(ctx).runCheck(check.run)
			if ctx.Err() != nil {
				return results
			}
			result.Group, result.Name = group, check.name
			if t.created == 0 {
				result.Detail += "; with no sandbox, no other check can run: check the URL's path and the template"
				return []Result{result}
			}
			results = append(results, result)
		}
	}
	return results
}
