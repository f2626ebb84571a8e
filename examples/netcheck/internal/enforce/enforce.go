// Package enforce is the network side of "netcheck run". [Serve] runs in the router's
// process, with the same node as a platform has, and a [Client] directs it.
package enforce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

// drainTime lets what a command sent just before it ended reach the server.
const drainTime = time.Second

// Settings say what to enforce, and describe the machine.
type Settings struct {
	Network  network.Config
	Services []egress.Service
	Secrets  []Secret
	// HostPorts are reached from the command, and Published ones from the machine.
	HostPorts, Published []uint16

	// Own are the machine's addresses, which the router cannot see.
	Own []netip.Prefix
	DNS DNS
	// Proxy is the one that the machine's programs use.
	Proxy egress.HTTPProxy
	// Roots are DER certificates that verify servers, besides the system's.
	Roots [][]byte
}

// Ready says that the policy is in force.
type Ready struct {
	// CA is the DER certificate that the command must trust where TLS is terminated.
	CA []byte
	// ProxyURL is set if traffic is not captured, so that the command must use a proxy.
	ProxyURL network.Secret
	// NotCaptured says why, where capturing was tried.
	NotCaptured string
}

// response is the router's message when it is ready, and again when it has stopped.
type response struct {
	Ready   Ready
	Log     connlog.Log
	Problem string
}

// Client directs one call of [Serve].
type Client struct {
	out *json.Encoder
	in  *json.Decoder
}

// Start sends the settings, and does not wait.
func Start(conn io.ReadWriter, s Settings) *Client {
	c := &Client{json.NewEncoder(conn), json.NewDecoder(conn)}
	_ = c.out.Encode(s) // the next read fails too
	return c
}

// Ready waits until the policy is in force.
func (c *Client) Ready() (Ready, error) {
	r, err := c.receive()
	return r.Ready, err
}

// Stop ends all traffic, and returns the log.
func (c *Client) Stop() (connlog.Log, error) {
	_ = c.out.Encode("stop")
	r, err := c.receive()
	return r.Log, err
}

func (c *Client) receive() (r response, err error) {
	if err := c.in.Decode(&r); err != nil {
		return r, fmt.Errorf("the process that carries the command's traffic has ended (%w)", err)
	}
	if r.Problem != "" {
		return r, errors.New(r.Problem)
	}
	return r, nil
}

// Serve enforces what its Client sends, until the Client stops it or is gone. It prints
// denials to out. With no r.Link, the command is not isolated, and gets a proxy.
func Serve(r confine.Router, out io.Writer) {
	defer r.Caller.Close()
	in, responses := json.NewDecoder(r.Caller), json.NewEncoder(r.Caller)
	var s Settings
	if in.Decode(&s) != nil {
		return
	}
	e := &enforcer{Settings: s, router: r, denials: newDenialPrinter(out, s)}
	ready, err := e.start(out)
	if err == nil {
		_ = responses.Encode(response{Ready: ready})
		_ = in.Decode(new(string))
		ctx, cancel := context.WithTimeout(context.Background(), drainTime)
		defer cancel()
		_ = responses.Encode(response{Log: e.stop(ctx)})
		return
	}
	_ = responses.Encode(response{Problem: err.Error()})
}
