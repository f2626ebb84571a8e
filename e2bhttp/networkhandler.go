package e2bhttp

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
)

// NetworkHandler serves PUT and PATCH .../{id}/network for a host that has its own
// records, authentication and router. With Config, it also serves GET .../network/log,
// GET .../network/suggestion and POST .../network/preview. It takes the sandbox's ID
// from the path segment before "/network", so it works in any router.
type NetworkHandler struct {
	// Change serves PUT and PATCH. It must check that the caller owns the sandbox, give
	// u and the stored network to network.Profile.Admit, store the result, apply it, and
	// return it. A patch is valid for a paused sandbox too. A nil error gives 204, with
	// the admission's warnings; for other errors, see [AsError]. The request's context
	// is not canceled when the client disconnects, so that no update stops halfway.
	Change func(r *http.Request, sandboxID string, u network.Update) (network.Admission, error)
	// Preview is Change up to its write: it makes the same checks, and stores nothing.
	// Beside Change, a preview is 501 without it, since only the host knows its ceiling.
	Preview func(r *http.Request, sandboxID string, u network.Update) (network.Admission, error)
	// Update is used if Change is nil, and serves only PUT. It can use Config.Replace
	// in place of Admit. The warnings then know the stored network only through Config.
	Update func(r *http.Request, sandboxID string, u network.Update) error
	// Config, if set, returns a sandbox's stored network. It must return
	// sandbox.ErrNotFound unless the caller owns the sandbox: nothing else guards
	// the log.
	Config func(r *http.Request, sandboxID string) (network.Config, error)
	// Logs is like [Options.Logs], and needs Config.
	Logs connlog.Reader
	// FollowLimits bounds the clients that follow a log. Config is called twice a
	// second for each, and its error ends the stream. So let Config also check that
	// the caller's credential still exists.
	FollowLimits FollowLimits
	// Owner, if set, names the caller for FollowLimits.PerOwner. Nil means that the
	// limit applies to each sandbox.
	Owner func(r *http.Request) string
	// Profile is what the platform enforces. Everything else is rejected.
	Profile network.Profile
	// Timeout limits the context of the functions above. Zero means one minute.
	Timeout time.Duration
	// Logger receives the causes of 5xx responses. Nil means slog.Default.
	Logger *slog.Logger

	followers followers
}

// ServeHTTP handles one request.
func (h *NetworkHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	bodyRead := limitBodyTime(w, r)
	respond(w, r, h.Logger, func() (err error) {
		path, methods, serve := h.route(r.URL.EscapedPath())
		if !slices.Contains(methods, r.Method) && (r.Method != http.MethodHead || methods[0] != http.MethodGet) {
			return wrongMethod(w, r, strings.Join(methods, ", "))
		}
		id, ok := idBeforeNetwork(path)
		if !ok || r.Method == http.MethodPut && h.Change == nil && h.Update == nil {
			return errors.New(`e2bhttp: a NetworkHandler needs Change or Update, and a path that ends in "/{id}/network"`)
		}
		x := &exchange{w: w, r: r, id: id}
		if x.body, err = readBody(r, h.Profile); err != nil {
			return err
		}
		bodyRead()
		return serve(x)
	})
}

// route returns the path up to "/network", and the methods and function for the rest.
func (h *NetworkHandler) route(path string) (base string, methods []string, serve func(*exchange) error) {
	slash := strings.LastIndexByte(path, '/')
	switch base, last := path[:max(slash, 0)], path[slash+1:]; last {
	case "log":
		return base, []string{http.MethodGet}, h.serveLog
	case "suggestion":
		return base, []string{http.MethodGet}, func(x *exchange) error { return serveSuggestion(x, h.view) }
	case "preview":
		return base, []string{http.MethodPost}, h.preview
	}
	if h.Change == nil {
		return path, []string{http.MethodPut}, h.update
	}
	return path, []string{http.MethodPut, http.MethodPatch}, h.update
}

func (h *NetworkHandler) update(x *exchange) error {
	parse, change := h.Profile.ParseUpdate, h.Change
	if x.r.Method == http.MethodPatch {
		parse = h.Profile.ParsePatch
	} else if change == nil {
		change = h.admitThenUpdate
	}
	u, err := parse(x.body)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.r.Context()), h.timeout())
	defer cancel()
	admission, err := change(x.r.WithContext(ctx), x.id, u)
	return x.updated(admission.Warnings, err)
}

// admitThenUpdate gives the verdict of a preview. Without the stored network it
// can only warn, and Update decides the response.
func (h *NetworkHandler) admitThenUpdate(r *http.Request, id string, u network.Update) (network.Admission, error) {
	v, unknown := h.view(&exchange{r: r, id: id})
	if unknown != nil {
		v.Network = network.Config{Ingress: u.Ingress}
	}
	admission, err := h.admit(v.Network, u)
	if err != nil && unknown == nil {
		return admission, err
	}
	return admission, h.Update(r, id, u)
}

func (h *NetworkHandler) admit(before network.Config, u network.Update) (network.Admission, error) {
	return h.Profile.Admit(before, u, network.Config{}, time.Now())
}

func (h *NetworkHandler) preview(x *exchange) error {
	u, err := h.Profile.ParsePreview(x.body)
	if err != nil {
		return err
	}
	v, err := h.view(x)
	if err != nil {
		return err
	}
	var admission network.Admission
	switch {
	case h.Preview != nil:
		ctx, cancel := context.WithTimeout(x.r.Context(), h.timeout())
		defer cancel()
		admission, err = h.Preview(x.r.WithContext(ctx), x.id, u)
	case h.Change != nil:
		err = unsupported("this platform cannot preview an update")
	default:
		admission, err = h.admit(v.Network, u)
	}
	if err != nil {
		return err
	}
	return v.servePreview(x, admission)
}

func (h *NetworkHandler) serveLog(x *exchange) error {
	if x.caller.Owner = x.id; h.Owner != nil {
		x.caller.Owner = h.Owner(x.r)
	}
	return serveLog(x, func() (networkView, error) { return h.view(x) }, &h.followers, h.FollowLimits)
}

func (h *NetworkHandler) view(x *exchange) (networkView, error) {
	if h.Config == nil && h.Logs != nil {
		return networkView{}, errors.New("e2bhttp: NetworkHandler.Logs needs a Config, which checks who owns the sandbox")
	} else if h.Config == nil {
		return networkView{}, errNoLog
	}
	ctx, cancel := context.WithTimeout(x.r.Context(), h.timeout())
	defer cancel()
	config, err := h.Config(x.r.WithContext(ctx), x.id)
	return networkView{Sandbox: sandbox.Sandbox{ID: x.id, Network: config}, profile: h.Profile, logs: h.Logs}, err
}

func (h *NetworkHandler) timeout() time.Duration { return cmp.Or(h.Timeout, time.Minute) }

func idBeforeNetwork(path string) (string, bool) {
	path, ok := strings.CutSuffix(path, "/network")
	id, err := url.PathUnescape(path[strings.LastIndexByte(path, '/')+1:])
	return id, ok && err == nil
}
