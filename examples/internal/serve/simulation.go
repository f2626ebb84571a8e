package serve

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net/http"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network"
)

// Ownership says who owns a sandbox.
type Ownership string

// The kinds of Ownership.
const (
	OwnedByKey  Ownership = "key"
	OwnedByTeam Ownership = "team"
)

// SimulationNotice is what an example with a simulated runtime prints at startup.
const SimulationNotice = "Sandboxes here are simulated: nothing runs, and no network policy is enforced."

// Simulation holds the flags of the examples whose sandboxes are simulated.
type Simulation struct {
	Ownership  Ownership
	StartDelay time.Duration
	Extensions bool
}

// Register adds -ownership, -start-delay and -extensions to the command line.
func (s *Simulation) Register() {
	flag.BoolVar(&s.Extensions, "extensions", false, "also accept ports, requests, presets and entries that expire in allowOut")
	s.Ownership = OwnedByKey
	flag.Func("ownership", "who owns a sandbox, `key|team`; with key, deleting a key removes its sandboxes (default key)", func(value string) error {
		if s.Ownership = Ownership(value); s.Ownership != OwnedByKey && s.Ownership != OwnedByTeam {
			return errors.New(`write "key" or "team"`)
		}
		return nil
	})
	flag.Func("start-delay", "the `duration` that a sandbox takes to start (default 0s)", func(value string) (err error) {
		if s.StartDelay, err = time.ParseDuration(value); err != nil || s.StartDelay < 0 {
			return errors.New(`write a duration such as "2s"`)
		}
		return nil
	})
}

// Profile returns what the example accepts.
func (s *Simulation) Profile() network.Profile {
	profile := network.E2B()
	if s.Extensions {
		profile.Features |= policyfile.Extensions
	}
	return profile
}

// Timeout returns a sandbox.Options.Timeout that fits the delay. It is short,
// so that Service.Run soon takes over from a replica that has died.
func (s *Simulation) Timeout() time.Duration { return s.StartDelay + 5*time.Second }

// Boot waits as long as a sandbox takes to start.
func (s *Simulation) Boot(ctx context.Context) error {
	select {
	case <-time.After(s.StartDelay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Guest is a simulated runtime's state for one sandbox.
type Guest struct {
	SandboxID  string   `json:"sandboxID"`
	Generation int64    `json:"generation"`
	AllowOut   []string `json:"allowOut"`
	DenyOut    []string `json:"denyOut"`
	Paused     bool     `json:"paused"`
}

// DebugRuntime serves GET /debug/runtime, for the admin key.
func (s *Server) DebugRuntime(list func(context.Context) ([]Guest, error)) {
	s.Handle("GET /debug/runtime", s.AdminOnly(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		guests, err := list(r.Context())
		if err != nil {
			slog.Error("list the runtime", "err", err)
			e2bhttp.WriteError(w, err)
			return
		}
		for i, guest := range guests {
			guests[i].AllowOut, guests[i].DenyOut = orEmpty(guest.AllowOut), orEmpty(guest.DenyOut)
		}
		WriteJSON(w, orEmpty(guests))
	})))
}

func orEmpty[T string | Guest](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
