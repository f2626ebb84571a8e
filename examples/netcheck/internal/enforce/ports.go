package enforce

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
)

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// forwarder joins ports of the command's loopback and the machine's.
type forwarder struct {
	listeners []*net.TCPListener
	running   sync.WaitGroup
}

func (f *forwarder) start(r confine.Router, hostPorts, published []uint16) error {
	for _, port := range hostPorts {
		if err := f.forward(port, r.Command, r.Machine); err != nil {
			return fmt.Errorf("-host-port %d: %w", port, err)
		}
	}
	for _, port := range published {
		if err := f.forward(port, r.Machine, r.Command); err != nil {
			return fmt.Errorf("-publish %d: %w; choose a port that you can listen on", port, err)
		}
	}
	return nil
}

func (f *forwarder) forward(port uint16, from, to confine.Network) error {
	for _, addr := range loopbacks {
		listener, err := from.Listen(netip.AddrPortFrom(addr, port))
		if addr.Is6() && (errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT)) {
			continue // IPv6 is off
		} else if err != nil {
			return err
		}
		f.listeners = append(f.listeners, listener.(*net.TCPListener))
		f.running.Go(func() { f.accept(listener.(*net.TCPListener), port, to) })
	}
	return nil
}

func (f *forwarder) accept(listener *net.TCPListener, port uint16, to confine.Network) {
	defer listener.Close()
	for {
		client, err := listener.AcceptTCP()
		switch {
		case err == nil:
			f.running.Go(func() { relay(client, port, to) })
		case errors.Is(err, os.ErrDeadlineExceeded):
			return
		default:
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
		}
	}
}

func relay(client *net.TCPConn, port uint16, to confine.Network) {
	defer client.Close()
	for _, addr := range loopbacks { // a server for "localhost" may have either
		conn, err := to.DialContext(context.Background(), "tcp", netip.AddrPortFrom(addr, port).String())
		if err != nil {
			continue
		}
		server := conn.(*net.TCPConn)
		var copies sync.WaitGroup
		copies.Go(func() { copyAll(server, client) })
		copyAll(client, server)
		copies.Wait()
		_ = server.Close()
		return
	}
	_ = client.SetLinger(0)
}

// copyAll passes the end of the stream on too, or else the reset.
func copyAll(to, from *net.TCPConn) {
	if _, err := io.Copy(to, from); err != nil {
		_, _ = to.SetLinger(0), to.Close()
	} else {
		_ = to.CloseWrite()
	}
}

// stop waits for the open connections until ctx ends.
func (f *forwarder) stop(ctx context.Context) {
	for _, listener := range f.listeners {
		// Not Close, which would drop a connection that the command made as its last act.
		_ = listener.SetDeadline(time.Now().Add(20 * time.Millisecond))
	}
	done := make(chan struct{})
	go func() { f.running.Wait(); close(done) }()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
