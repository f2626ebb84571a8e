package serve

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// Prefixes returns the prefixes that each route is served under.
func Prefixes() []string { return []string{"", "/kruise/api"} }

// Server is an example's HTTP server.
type Server struct {
	// Mux has /health and /debug/vars. Add routes before Run.
	Mux      *http.ServeMux
	AdminKey network.Secret
	// Reconcile, if set, is the example's own periodic work. Run calls it every second.
	Reconcile func(context.Context) error
	// Logs, if set before API, is where the API reads connection logs.
	Logs connlog.Reader
	// SecretStore is where API keeps secrets. It starts as a memory store.
	SecretStore secret.Store
	// Secrets is set by API.
	Secrets *secret.Service

	sandboxes    *sandbox.Service // set by API
	listener     net.Listener
	generatedKey bool
	ceilingPath  string
	ceiling      *ceilingFile // nil without -ceiling
}

// New listens, and generates an admin key if none was given.
func New(f Flags) (*Server, error) {
	listener, err := net.Listen("tcp", f.Listen)
	if err != nil {
		return nil, fmt.Errorf("-listen %q: %w; give a free address such as 127.0.0.1:3001", f.Listen, err)
	}
	s := &Server{Mux: http.NewServeMux(), AdminKey: network.NewSecret(strings.TrimSpace(f.AdminKey)), listener: listener, ceilingPath: f.Ceiling}
	s.SecretStore = secret.NewMemoryStore()
	if s.generatedKey = s.AdminKey.IsZero(); s.generatedKey {
		s.AdminKey = network.NewSecret(apikey.NewToken())
	}
	s.Handle("GET /health", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { WriteJSON(w, map[string]string{"status": "ok"}) }))
	s.Handle("GET /debug/vars", s.AdminOnly(http.HandlerFunc(serveCounters)))
	return s, nil
}

// URL returns the server's own URL.
func (s *Server) URL() string {
	addr := *s.listener.Addr().(*net.TCPAddr)
	if addr.IP.IsUnspecified() {
		addr.IP = net.IPv4(127, 0, 0, 1)
	}
	return "http://" + addr.String()
}

// Handle adds a route, "METHOD /path" or "/path", under each of the Prefixes.
func (s *Server) Handle(route string, handler http.Handler) {
	method, path, _ := strings.Cut(route, "/")
	for _, prefix := range Prefixes() {
		s.Mux.Handle(method+prefix+"/"+path, handler)
	}
}

// DeriveKey returns a key for one purpose. All replicas with the same admin key
// derive the same key.
func (s *Server) DeriveKey(purpose string) network.Secret {
	mac := hmac.New(sha256.New, []byte(s.AdminKey.Reveal()))
	mac.Write([]byte("e2bnet example " + purpose))
	return network.NewSecret(string(mac.Sum(nil)))
}

// Announce prints a notice, and the lines that a newcomer can paste.
func (s *Server) Announce(notice string) {
	key := "YOUR_ADMIN_KEY" // keep a configured key out of the log
	if s.generatedKey {
		key = s.AdminKey.Reveal()
	}
	fmt.Printf(`%s

export E2B_API_URL=%s
export E2B_API_KEY=%s

curl "$E2B_API_URL/sandboxes" -H "X-API-Key: $E2B_API_KEY" \
  -d '{"templateID":"base","timeout":300,"network":{"allowOut":["api.example.com"],"denyOut":["0.0.0.0/0"]}}'
`, notice, s.URL(), key)
}

// Run serves and reconciles until ctx ends, and then lets requests finish.
func (s *Server) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	requests, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	server := &http.Server{
		Handler: s.Mux, ReadTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return requests },
	}
	var serveErr error
	var tasks sync.WaitGroup
	if s.sandboxes != nil {
		tasks.Go(func() { _ = s.sandboxes.Run(ctx) }) // it returns only when ctx ends
	}
	if s.ceiling != nil {
		tasks.Go(func() { s.ceiling.watch(ctx, s.sandboxes) })
	}
	tasks.Go(func() { s.reconcileEverySecond(ctx) })
	tasks.Go(func() {
		defer stop()
		if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			serveErr = err
		}
	})
	<-ctx.Done()

	// A create that is still starting then gets time to remove its sandbox.
	const grace = 10 * time.Second
	defer time.AfterFunc(grace, abort).Stop()
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*grace)
	defer cancel()
	err := server.Shutdown(deadline)
	tasks.Wait()
	return errors.Join(serveErr, err)
}

func (s *Server) reconcileEverySecond(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for s.Reconcile != nil {
		if err := s.Reconcile(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("reconcile", "err", err)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
