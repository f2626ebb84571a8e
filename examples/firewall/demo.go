package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/examples/internal/nodeflags"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

// runDemo starts the node on a small internet, and acts as its tenant.
func runDemo(ctx context.Context, out io.Writer) (err error) {
	if err := netns.Isolate(); err != nil {
		return err
	}
	w, err := newWorld()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()

	c := config{Flags: serve.Flags{Listen: "127.0.0.1:0"}, ingress: "127.0.0.1:0"}
	c.node.Gateway.UpstreamRoots = w.roots.Clone()
	if err := nodeflags.SetResolver(&c.node, dnsServer+":53"); err != nil {
		return err
	}
	p, err := newPlatform(ctx, c)
	if err != nil {
		return err
	}
	w.roots.AppendCertsFromPEM(p.node.CACert())

	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- p.run(ctx) }()
	err = tour(ctx, p, &prober{world: w, out: out})
	stop()
	return errors.Join(err, <-stopped)
}

// tour changes one sandbox's network through the API, and probes it after each change.
func tour(ctx context.Context, p *platform, try *prober) error {
	client, err := e2bclient.New(e2bclient.Options{APIURL: p.server.URL(), APIKey: p.server.AdminKey})
	if err != nil {
		return err
	}

	try.announce("Create a private sandbox that may reach only " + apiName)
	sb, err := client.Create(ctx, e2bclient.CreateOptions{Network: network.Config{
		Egress: network.Egress{
			AllowOut: []string{apiName}, DenyOut: []string{network.AllTraffic}, DNSServers: []string{dnsServer},
		},
		Ingress: network.Ingress{AllowPublicTraffic: new(bool)},
	}})
	if err != nil {
		return err
	}
	try.sandbox = namespaceOf(sb.ID)
	try.lookUp(ctx, apiName)
	try.lookUp(ctx, otherName)
	try.get(ctx, "https://"+apiName)
	try.get(ctx, "https://"+otherName)
	try.get(ctx, "http://"+otherName)
	try.connect(ctx, echoServer)

	try.announce("Allow " + echoServer + " too, and add a credential that the sandbox never holds")
	err = client.EditNetwork(ctx, sb.ID, func(u *network.Update) error {
		u.AllowOut = append(u.AllowOut, echoServer)
		u.Rules = map[string][]network.Rule{apiName: {{Transform: &network.Transform{
			Headers: map[string]network.Secret{"Authorization": try.credential},
		}}}}
		return nil
	})
	if err != nil {
		return err
	}
	try.get(ctx, "https://"+apiName)
	stream := try.connect(ctx, echoServer)

	try.announce("Drop " + echoServer + " again, and send all TCP through a SOCKS5 proxy")
	err = client.EditNetwork(ctx, sb.ID, func(u *network.Update) error {
		u.AllowOut = []string{apiName}
		u.Proxy = &network.Proxy{Address: proxyAddress, Username: proxyUser, Password: try.proxyPassword}
		return nil
	})
	if err != nil {
		return err
	}
	try.reuse(stream)
	try.get(ctx, "https://"+apiName)

	try.announce("Call the sandbox's own server, on port 8080, from outside")
	listener, err := try.sandbox.Listen(":8080")
	if err != nil {
		return err
	}
	app := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello from the sandbox") })}
	defer app.Close()
	go func() { _ = app.Serve(listener) }()
	try.visit(ctx, "with no token", p.ingress.Addr(), sb.URL(8080), network.Secret{})
	try.visit(ctx, "with its traffic token", p.ingress.Addr(), sb.URL(8080), sb.TrafficToken)

	try.announce("Read the log of what was denied")
	return errors.Join(printDenials(ctx, client, sb.ID, try.out), client.Kill(ctx, sb.ID))
}

func printDenials(ctx context.Context, client *e2bclient.Client, id string, out io.Writer) error {
	log, err := client.NetworkLog(ctx, id, connlog.Denied)
	if err != nil {
		return err
	}
	for _, row := range slices.Backward(log.Entries) {
		if row.Reason == egress.ReasonRerouted {
			continue // a connection that was still closing when an update changed its route
		}
		fmt.Fprintf(out, "  %-4s %-20s %s\n", row.Protocol, fmt.Sprint(cmp.Or(row.Host, row.IP.String()), ":", row.Port), row.Reason)
	}
	suggestion, err := client.SuggestNetwork(ctx, id)
	if err == nil {
		fmt.Fprintf(out, "Suggested entries: %q were allowed at least once, and %q never were\n", suggestion.AllowOut, suggestion.Denied)
	}
	return err
}
