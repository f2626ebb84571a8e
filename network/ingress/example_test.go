package ingress_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
)

func ExampleNewHandler() {
	// A server inside the private sandbox "abc".
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "hello from", r.Host)
	}))
	defer app.Close()
	address := netip.MustParseAddrPort(app.Listener.Addr().String())
	type vm struct {
		addr       netip.Addr
		network    network.Config
		agentToken network.Secret
	}
	vms := map[string]vm{"abc": {addr: address.Addr(), network: network.Config{
		Ingress: network.Ingress{AllowPublicTraffic: new(bool), MaskRequestHost: "localhost"},
	}}}
	key := network.NewSecret("32 random bytes, shared with the API")

	proxy, err := ingress.NewHandler(ingress.Options{
		Domain:   "sandboxes.example.com",
		TokenKey: key,
		Find: func(_ context.Context, id string) (ingress.Sandbox, error) {
			vm, ok := vms[id]
			if !ok {
				return ingress.Sandbox{}, ingress.ErrNotFound
			}
			return ingress.Sandbox{Addr: vm.addr, Ingress: vm.network.Ingress, AgentToken: vm.agentToken}, nil
		},
	})
	if err != nil {
		panic(err)
	}

	for _, token := range []string{"", network.TrafficToken(key, "abc").Reveal()} {
		r := httptest.NewRequest(http.MethodGet, fmt.Sprintf("http://%d-abc.sandboxes.example.com/", address.Port()), nil)
		r.Header.Set(network.TrafficTokenHeader, token)
		w := httptest.NewRecorder()
		proxy.ServeHTTP(w, r)
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// 403 {"sandboxId":"abc","message":"the sandbox is private; send its trafficAccessToken in the header e2b-traffic-access-token","code":403}
	// 200 hello from localhost
}

// The token check and the mask, in a proxy that does its own routing.
func Example_ownProxy() {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "host %s, was %s, token %q\n", r.Host, r.Header.Get("X-Forwarded-Host"), r.Header.Get(network.TrafficTokenHeader))
	}))
	defer app.Close()
	upstream := &url.URL{Scheme: "http", Host: app.Listener.Addr().String()}
	const id, port = "abc", 3000
	settings := network.Ingress{AllowPublicTraffic: new(bool), MaskRequestHost: "localhost:${PORT}"}
	key := network.NewSecret("32 random bytes, shared with the API")

	handle := func(w http.ResponseWriter, r *http.Request) {
		if err := ingress.CheckToken(r, settings, port, network.TrafficToken(key, id)); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		proxy := httputil.ReverseProxy{Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(upstream)
			p.Out.Host = p.In.Host // SetURL cleared it
			ingress.Rewrite(p.Out, settings, port)
		}}
		proxy.ServeHTTP(w, r)
	}

	r := httptest.NewRequest(http.MethodGet, "http://preview.example.com/", nil)
	r.Header.Set(network.TrafficTokenHeader, network.TrafficToken(key, id).Reveal())
	w := httptest.NewRecorder()
	handle(w, r)
	fmt.Print(w.Body)
	// Output: host localhost:3000, was preview.example.com, token ""
}

// Dial may wake a paused sandbox, because only the sandbox's owner gets that far.
func ExampleSandbox_wake() {
	settings := network.Ingress{AllowPublicTraffic: new(bool)}
	agentToken := network.NewSecret("the sandbox's envdAccessToken")
	wakeAndDial := func(context.Context, uint16) (net.Conn, error) {
		fmt.Println("waking the sandbox")
		return nil, errors.New("this example has no sandbox")
	}
	find := func(context.Context, string) (ingress.Sandbox, error) {
		return ingress.Sandbox{Ingress: settings, AgentToken: agentToken, Dial: wakeAndDial}, nil
	}
	proxy, err := ingress.NewHandler(ingress.Options{Find: find, TokenKey: network.NewSecret("32 random bytes, shared with the API")})
	if err != nil {
		panic(err)
	}

	for _, token := range []string{"a guess", agentToken.Reveal()} {
		fmt.Println("request with", token)
		r := httptest.NewRequest(http.MethodGet, "http://49983-abc.sandboxes.example.com/health", nil)
		r.Header.Set("X-Access-Token", token)
		proxy.ServeHTTP(httptest.NewRecorder(), r)
	}
	// Output:
	// request with a guess
	// request with the sandbox's envdAccessToken
	// waking the sandbox
}

// The proxy behind a load balancer, with scripts on one other origin as clients.
func ExampleOptions() {
	proxy, err := ingress.NewHandler(ingress.Options{
		TokenKey:       network.NewSecret("32 random bytes, shared with the API"),
		Find:           func(context.Context, string) (ingress.Sandbox, error) { return ingress.Sandbox{}, ingress.ErrNotFound },
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")},
		CORSOrigins:    []string{"https://app.example.com"},
	})
	if err != nil {
		panic(err)
	}
	r := httptest.NewRequest(http.MethodGet, "http://3000-abc.sandboxes.example.com/", nil)
	r.Header.Set("Origin", "https://app.example.com")
	w := httptest.NewRecorder()
	proxy.ServeHTTP(w, r)
	fmt.Println(w.Code, w.Header().Get("Access-Control-Allow-Origin"))
	// Output: 502 https://app.example.com
}
