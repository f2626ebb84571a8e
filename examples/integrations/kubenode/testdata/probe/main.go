// Probe runs in a test's pod, and makes the connections that the node asks for on port 8080.
// It responds with 200 and the result, or with 502 and the error.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

// stream is the connection that /open made.
var stream net.Conn

func main() {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(os.Getenv("ROOTS")))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}

	handle("fetch", func(ctx context.Context, method, url string) (string, error) {
		request, err := http.NewRequestWithContext(ctx, method, url, nil)
		if err != nil {
			return "", err
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return "", err
		}
		body, err := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			err = fmt.Errorf("%s: %s", response.Status, body)
		}
		return string(body), err
	})
	handle("dial", func(ctx context.Context, protocol, address string) (string, error) {
		conn, err := new(net.Dialer).DialContext(ctx, protocol, address)
		if err != nil {
			return "", err
		}
		return "", conn.Close()
	})
	handle("echo", func(ctx context.Context, protocol, address string) (string, error) {
		conn, err := new(net.Dialer).DialContext(ctx, protocol, address)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		return "", echo(ctx, conn)
	})
	handle("open", func(ctx context.Context, protocol, address string) (_ string, err error) {
		stream, err = new(net.Dialer).DialContext(ctx, protocol, address)
		return "", err
	})
	handle("stream", func(ctx context.Context, _, _ string) (string, error) { return "", echo(ctx, stream) })
	// The server is "", for the pod's own, or "PROTOCOL ADDRESS".
	handle("lookup", func(ctx context.Context, server, name string) (string, error) {
		resolver := &net.Resolver{PreferGo: true}
		if protocol, address, ok := strings.Cut(server, " "); ok {
			resolver.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, protocol, address)
			}
		}
		addrs, err := resolver.LookupNetIP(ctx, "ip4", name)
		return fmt.Sprint(addrs), err
	})
	http.HandleFunc("/health", func(http.ResponseWriter, *http.Request) {})
	log.Fatal(http.ListenAndServe(":8080", nil))
}

func handle(name string, try func(ctx context.Context, how, target string) (string, error)) {
	http.HandleFunc("/"+name, func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
		defer cancel()
		result, err := try(ctx, r.FormValue("how"), r.FormValue("target"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		fmt.Fprint(w, result)
	})
}

func echo(ctx context.Context, conn net.Conn) error {
	deadline, _ := ctx.Deadline()
	_, err := conn.Write([]byte("x"))
	if err = errors.Join(err, conn.SetDeadline(deadline)); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}
