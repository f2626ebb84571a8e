package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/internal/keylock"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// ErrClosed is for a call after [Node.Close].
var ErrClosed = errors.New("the node is closed")

// Node enforces the networks of the sandboxes attached to it. It is safe for
// concurrent use, and it is a [connlog.Reader].
type Node struct {
	profile   network.Profile
	logger    *slog.Logger
	firewall  *nftables.Firewall
	gateway   *egress.Gateway
	logs      *connlog.Recorder
	state     *stateDir
	authority authority

	running    context.Context // ends at Close, so entries go on expiring after a server fails
	stop       context.CancelCauseFunc
	healthy    context.Context // also ends when a server fails
	fail       context.CancelCauseFunc
	servers    sync.WaitGroup
	inUse      sync.RWMutex // calls share it, and Close takes it
	closed     bool         // guarded by inUse
	perSandbox keylock.Set

	mu      sync.Mutex
	records map[string]record
}

// Start listens, installs the rules, restores the sandboxes in StateDir and closes
// all others. It works in the calling thread's network namespace, and needs
// CAP_NET_ADMIN there. A sandbox that cannot be restored stays closed, and is in
// [Status.Problems].
//
// ctx limits only the start. The Node runs until Close.
func Start(ctx context.Context, o Options) (*Node, error) {
	n := &Node{records: map[string]record{}}
	if err := n.start(ctx, o); err != nil {
		return nil, fmt.Errorf("node: start: %w", errors.Join(err, n.state.close()))
	}
	return n, nil
}

func (n *Node) start(ctx context.Context, o Options) (err error) {
	if o, err = o.withDefaults(); err != nil {
		return err
	}
	n.logger, n.logs = o.Gateway.Logger, o.Gateway.ConnectionLog
	if n.state, err = openStateDir(o.StateDir); err != nil {
		return err
	}
	if err := n.assemble(o); err != nil {
		return err
	}
	// Before any rule changes, so that a second copy of the program fails here.
	redirected, queries, err := listen(ctx, o.Firewall)
	if err != nil {
		return err
	}
	if err := n.restore(ctx, o.Firewall.InterfacePrefix); err != nil {
		_ = redirected.Close()
		if queries != nil {
			_ = queries.Close()
		}
		return errors.Join(err, n.firewall.Close())
	}

	n.running, n.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	n.healthy, n.fail = context.WithCancelCause(n.running)
	n.serve(func() error { return n.gateway.Serve(redirected) })
	if queries != nil {
		n.serve(func() error { return n.gateway.ServeDNS(queries) })
	}
	n.serve(func() error { return n.firewall.RunLog(n.running) })
	n.everyOverlapping(repairInterval, "repair the firewall", n.repair)
	n.every(time.Second, "finish an update", n.retry)
	n.every(time.Hour, "renew the CA", func() error { return n.renewCA(time.Now()) })
	if n.state != nil {
		n.every(historyInterval, "save the logs", n.historySaver())
	}
	return nil
}

// assemble makes the parts, and opens nothing.
func (n *Node) assemble(o Options) (err error) {
	if o.Gateway.CA, err = n.loadCA(o.Gateway.CA); err != nil {
		return err
	}
	if n.gateway, err = egress.New(o.Gateway); err != nil {
		return err
	}
	o.Firewall.Gateway = gatewayWithOwners{n.gateway, n}
	if n.firewall, err = nftables.New(o.Firewall); err != nil {
		return err
	}
	n.profile = o.Profile
	n.profile.Features = n.firewall.Profile().Features | network.FeatureExpiry | o.Profile.Features&ingressFeatures
	n.profile.ServiceNames = n.gateway.Profile().ServiceNames
	return n.profile.Validate(network.Config{})
}

// gatewayWithOwners tells the gateway a sandbox's owner before each of its policies.
type gatewayWithOwners struct {
	*egress.Gateway
	node *Node
}

func (g gatewayWithOwners) Attach(id string, addrs []netip.Addr) error {
	if err := g.Gateway.Attach(id, addrs); err != nil {
		return err
	}
	return g.SetOwner(id, g.node.record(id).Owner)
}

// listen returns no UDP socket if there is no DNS filter.
func listen(ctx context.Context, o nftables.Options) (redirected net.Listener, queries *net.UDPConn, err error) {
	const hint = "stop the other node on this machine, or choose another Options.Firewall."
	// Both would slow each new connection. The gateway turns keep-alives on later.
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	if redirected, err = config.Listen(ctx, "tcp", fmt.Sprint(":", o.GatewayPort)); err != nil {
		return nil, nil, fmt.Errorf("%w; %sGatewayPort", err, hint)
	}
	if o.DNSPort != 0 {
		if queries, err = net.ListenUDP("udp", &net.UDPAddr{Port: int(o.DNSPort)}); err != nil {
			_ = redirected.Close()
			return nil, nil, fmt.Errorf("%w; %sDNSPort", err, hint)
		}
	}
	return redirected, queries, nil
}

// Profile returns what the Node enforces. Give it to the API.
func (n *Node) Profile() network.Profile { return n.profile }

// ReadLog returns a sandbox's connection log. After a crash, its Dropped is not
// zero, since the last events may be missing.
func (n *Node) ReadLog(ctx context.Context, sandboxID string) (connlog.Log, error) {
	return n.firewall.ReadLog(ctx, sandboxID)
}

// Counters returns the kernel's counts for each sandbox, by ID.
func (n *Node) Counters(ctx context.Context) (map[string]nftables.Counters, error) {
	return n.firewall.Counters(ctx)
}

// Wait returns nil once Close has been called, or the error of a part that has
// stopped. After such an error nothing opens, but the host should Close and Start.
func (n *Node) Wait() error {
	<-n.healthy.Done()
	if err := context.Cause(n.healthy); !errors.Is(err, ErrClosed) {
		return fmt.Errorf("node: %w", err)
	}
	return nil
}

// Shutdown stops accepting connections in the gateway, waits for the open ones until
// ctx ends, and calls Close. It is for a node whose guests have exited, so that what
// they sent still arrives. To upgrade a node, call Close.
func (n *Node) Shutdown(ctx context.Context) error {
	return errors.Join(n.gateway.Shutdown(ctx), n.Close())
}

// Close ends the connections through the gateway, and saves the logs. The kernel's
// rules stay, so allowed addresses go on working until the next Start.
//
// It does not let connections drain, since they would escape the next Node's updates.
func (n *Node) Close() error {
	n.stop(ErrClosed)
	n.inUse.Lock()
	defer n.inUse.Unlock()
	if n.closed {
		return nil
	}
	n.closed = true
	err := n.gateway.Close()
	n.servers.Wait()
	err = errors.Join(err, n.firewall.Close(), n.saveHistories(), n.state.close())
	if err != nil {
		return fmt.Errorf("node: close: %w", err)
	}
	return nil
}

// use runs one of the host's calls, unless the Node is closed.
func (n *Node) use(work func() error) error {
	n.inUse.RLock()
	defer n.inUse.RUnlock()
	if n.closed {
		return ErrClosed
	}
	return work()
}
