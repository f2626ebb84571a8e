package egress_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

// A guest is denied a name. It gets a TLS alert, and its log names the server.
func ExampleOptions_connectionLog() {
	recorder := new(connlog.Recorder)
	gateway, err := egress.New(egress.Options{
		ConnectionLog: recorder,
		// Behind package nftables, leave this out: the kernel knows both.
		Identify: func(context.Context, net.Conn) (string, netip.AddrPort, error) {
			return "sandbox1", netip.MustParseAddrPort("203.0.113.7:443"), nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	policy, err := gateway.Profile().Compile(network.Config{Egress: network.Egress{
		AllowOut: []string{"pypi.org"},
		DenyOut:  []string{network.AllTraffic},
	}})
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(err, listenErr, gateway.Attach("sandbox1", nil), gateway.Apply("sandbox1", 1, policy)); err != nil {
		log.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- gateway.Serve(listener) }()

	_, err = tls.Dial("tcp", listener.Addr().String(), &tls.Config{ServerName: "files.pythonhosted.org"})
	fmt.Println(err)

	sandboxLog, err := recorder.ReadLog(context.Background(), "sandbox1")
	for _, row := range sandboxLog.Entries {
		fmt.Println(row.Outcome, row.Host, row.Port)
	}

	// The sandbox is gone.
	gateway.Detach("sandbox1")
	recorder.Remove("sandbox1")
	if err := errors.Join(err, gateway.Shutdown(context.Background()), <-served); err != nil {
		log.Fatal(err)
	}
	// Output:
	// remote error: tls: access denied
	// denied files.pythonhosted.org 443
}

// A gateway accepts entries beyond E2B only if its host turns them on.
func ExampleOptions_extensions() {
	update := []byte(`{"allowOut": ["@pypi", "db.example.com:5432"], "denyOut": ["0.0.0.0/0"]}`)
	for _, extensions := range []network.Features{0, network.FeaturePorts | network.FeatureNamePorts | network.FeaturePresets} {
		gateway, err := egress.New(egress.Options{Extensions: extensions})
		if err != nil {
			log.Fatal(err)
		}
		_, err = gateway.Profile().ParseUpdate(update)
		fmt.Println("accepted:", err == nil)
	}
	// Output:
	// accepted: false
	// accepted: true
}

// Sandboxes whose policy allows mirror.internal reach a private address.
func ExampleService() {
	mirror, err := egress.ParseService("Mirror.Internal:443=10.0.0.5:8443")
	if err != nil {
		log.Fatal(err)
	}
	_, err = egress.New(egress.Options{Services: []egress.Service{mirror}})
	fmt.Println(mirror, err)
	// Output: mirror.internal:443=10.0.0.5:8443 <nil>
}
