package e2bclient_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func TestOptionsOverrideTheEnvironmentAndTheDefaults(t *testing.T) {
	for _, c := range []struct {
		envURL, envDomain  string
		o                  e2bclient.Options
		url, key, hostname string
	}{
		{url: "https://api.e2b.app", key: adminKey, hostname: "https://80-abc.e2b.app"},
		{envDomain: "example.com\r", url: "https://api.example.com", key: adminKey, hostname: "https://80-abc.example.com"},
		{envURL: " HTTP://127.0.0.1:1/kruise/api/\n", envDomain: "localhost:8080", url: "http://127.0.0.1:1/kruise/api", key: adminKey, hostname: "http://80-abc.localhost:8080"},
		{
			envURL: "http://127.0.0.1:1", envDomain: "example.com",
			o:   e2bclient.Options{APIURL: "http://[::1]:2/a%2Fb", Domain: "notlocalhost", APIKey: network.NewSecret(" e2b_ff\n")},
			url: "http://[::1]:2/a%2Fb", key: "e2b_ff", hostname: "https://80-abc.notlocalhost",
		},
	} {
		t.Setenv("E2B_API_URL", c.envURL)
		t.Setenv("E2B_DOMAIN", c.envDomain)
		s := &script{replies: []reply{{status: 201, body: someSandbox}}} // so nothing is dialed
		c.o.HTTPClient = &http.Client{Transport: s}
		sb, err := must(e2bclient.New(c.o)).Create(t.Context(), e2bclient.CreateOptions{})
		require.NoError(t, err)
		assert.Equal(t, c.url+"/sandboxes", s.requests[0].URL.String())
		assert.Equal(t, c.key, s.requests[0].Header.Get("X-API-Key"))
		assert.Equal(t, c.hostname, sb.URL(80))
		assert.Nil(t, c.o.HTTPClient.CheckRedirect, "the caller's client is left alone")
	}
}

func TestBadOptionsNameTheSettingAndNoSecret(t *testing.T) {
	for _, c := range []struct {
		o    e2bclient.Options
		want string
	}{
		{e2bclient.Options{APIURL: "localhost:3000"}, `E2B_API_URL "localhost:3000" is not an http or https URL`},
		{e2bclient.Options{APIURL: `"http://127.0.0.1"`}, "is not an http or https URL"},
		{e2bclient.Options{APIURL: "http://user:hunter2@127.0.0.1"}, "has a user"},
		{e2bclient.Options{APIURL: "http://127.0.0.1?key=hunter2"}, "a query"},
		{e2bclient.Options{Domain: "https://example.com"}, `E2B_DOMAIN "https://example.com" is not a domain`},
		{e2bclient.Options{Domain: "user:hunter2@example.com"}, "is not a domain"},
		{e2bclient.Options{APIKey: network.NewSecret("Bearer hunter2")}, "give the key alone"},
		{e2bclient.Options{APIKey: network.NewSecret("hunter2\r\nX: y")}, "give the key alone"},
	} {
		_, err := e2bclient.New(c.o)
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	t.Setenv("E2B_API_KEY", "")
	_, err := e2bclient.New(e2bclient.Options{})
	assert.ErrorContains(t, err, "Options.APIKey or E2B_API_KEY is empty")
}

func TestBadInputSendsNothing(t *testing.T) {
	client, s := scripted(reply{status: 204})
	ctx := t.Context()
	for want, err := range map[string]error{
		`the ID is ""`:           client.Kill(ctx, " "),
		`the ID is ".."`:         client.Pause(ctx, "..", e2bclient.PauseOptions{}),
		"the timeout is 300ns":   client.SetTimeout(ctx, "abc", 300),
		"the timeout is -1s":     client.SetTimeout(ctx, "abc", -time.Second),
		"the timeout is 876000h": errOf(client.Create(ctx, e2bclient.CreateOptions{Timeout: 100 * 365 * 24 * time.Hour})),
		"a control character":    errOf(client.Create(ctx, e2bclient.CreateOptions{IdempotencyKey: "a\nb"})),
		"cannot change":          client.UpdateNetwork(ctx, "abc", network.Update{Ingress: network.Ingress{AllowPublicTraffic: new(bool)}}),
		"has no Addr":            errOf(client.Explain(ctx, "abc", network.Destination{})),
		"give its ID":            client.DeleteKey(ctx, adminKey),
	} {
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), adminKey)
	}
	assert.Empty(t, s.requests)
}

func errOf[T any](_ T, err error) error { return err }

func TestAnIDStaysOneSegment(t *testing.T) {
	client, s := scripted(reply{status: 204})
	require.NoError(t, client.Kill(t.Context(), "../api-keys/x?y#z\n"))
	assert.Equal(t, "/sandboxes/..%2Fapi-keys%2Fx%3Fy%23z", s.requests[0].URL.RequestURI())
}

func TestErrorsWorkWhateverTheBody(t *testing.T) {
	for _, c := range []struct {
		reply   reply
		is      error
		message string
	}{
		{reply{status: 404}, sandbox.ErrNotFound, "Not Found"},
		{reply{status: 404, body: `{"code":"nope","message":"gone"}`}, sandbox.ErrNotFound, "gone"},
		{reply{status: 404, body: `{"code":200}`}, sandbox.ErrNotFound, `Not Found: "{\"code\":200}"`},
		{reply{status: 401, header: "Content-Type: text/html; charset=utf-8", body: "<h1>Sign in</h1>"}, apikey.ErrInvalid, "Unauthorized"},
		{reply{status: 401, body: `{"message":"bad key ` + adminKey + `"}`}, apikey.ErrInvalid, "bad key [redacted]"},
		{reply{status: 403, body: "not for " + adminKey + "\n"}, apikey.ErrForbidden, `Forbidden: "not for [redacted]"`},
		{reply{status: 500, body: `{"message":"m","error_code":"network_not_applied","new":1}`}, sandbox.ErrNotApplied, "m"},
	} {
		client, _ := scripted(c.reply)
		err := client.UpdateNetwork(t.Context(), "abc", network.Update{})
		var refusal *e2bhttp.Error
		require.ErrorAs(t, err, &refusal)
		assert.ErrorIs(t, err, c.is)
		assert.NotErrorIs(t, err, sandbox.ErrConflict)
		assert.Equal(t, c.reply.status, refusal.Status)
		assert.Equal(t, c.message, refusal.Message)
	}
}

func TestAResponseThatIsNotTheAPIsIsAnError(t *testing.T) {
	client, _ := scripted(reply{status: 200, header: "Content-Type: text/html", body: "<h1>Sign in</h1>"})
	assert.ErrorContains(t, client.UpdateNetwork(t.Context(), "abc", network.Update{}), "a web page")
	for _, body := range []string{"", "null", "{}", "[]", "ok", `{"sandboxID":"abc"`} {
		client, _ := scripted(reply{status: 200, body: body})
		assert.ErrorContains(t, errOf(client.Get(t.Context(), "abc")), "not the JSON of E2B's API", body)
	}
	client, _ = scripted(reply{status: 200, body: `{"sandboxID":"abc","network":{"denyOut":"0.0.0.0/0"}}`})
	assert.ErrorContains(t, errOf(client.Get(t.Context(), "abc")), "denyOut has the wrong type")
}

func TestUnknownFieldsAndNullsAreTolerated(t *testing.T) {
	client, _ := scripted(reply{status: 200, body: `{"sandboxID":"abc","state":"dozing","gpu":{"n":1},"domain":null,"trafficAccessToken":null,
		"allowInternetAccess":null,"network":{"allowOut":["a.example"],"egressProxy":null,"quota":5}}`})
	info, err := client.Get(t.Context(), "abc")
	require.NoError(t, err)
	assert.Equal(t, []string{"a.example"}, info.Network.Egress.AllowOut)
	sb, err := client.Connect(t.Context(), "abc", e2bclient.ConnectOptions{})
	require.NoError(t, err)
	assert.Equal(t, "localhost", sb.Domain)
}

// endless is a transport whose responses never end.
type endless struct{ status, read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func (e *endless) RoundTrip(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: e.status, Body: io.NopCloser(e), Request: r}, nil
}

func TestResponseSizeIsBounded(t *testing.T) {
	for status, most := range map[int]int{200: 16<<20 + 1, 400: 64 << 10} {
		e := &endless{status: status}
		_, err := must(e2bclient.New(e2bclient.Options{HTTPClient: &http.Client{Transport: e}})).Get(t.Context(), "abc")
		require.Error(t, err)
		assert.Equal(t, most, e.read)
		assert.Less(t, len(err.Error()), 500)
	}
}

func TestRedirects(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request went to another host") }))
	defer other.Close()
	mux := http.NewServeMux()
	mux.Handle("/kruise/api/sandboxes/away/", http.RedirectHandler(other.URL+"/x?token=hunter2", http.StatusTemporaryRedirect))
	mux.Handle("/kruise/api/sandboxes/toget/", http.RedirectHandler("/moved", http.StatusFound))
	mux.Handle("/kruise/api/sandboxes/loop/", http.RedirectHandler("network", http.StatusTemporaryRedirect))
	mux.Handle("/kruise/api/sandboxes/near/", http.RedirectHandler("/moved", http.StatusPermanentRedirect))
	mux.HandleFunc("/moved", func(_ http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "PUT {} "+adminKey, fmt.Sprint(r.Method, " ", string(must(io.ReadAll(r.Body))), " ", r.Header.Get("X-API-Key")))
	})
	client := clientOf(t, mux)
	for _, id := range []string{"away", "toget", "loop"} {
		err := client.UpdateNetwork(t.Context(), id, network.Update{})
		require.ErrorContains(t, err, "not following a redirect")
		assert.NotContains(t, err.Error(), "hunter2")
	}
	assert.NoError(t, client.UpdateNetwork(t.Context(), "near", network.Update{}))
}

func TestTheCallersRedirectRuleStillHolds(t *testing.T) {
	s := &script{replies: []reply{{status: 307, header: "Location: /moved"}}}
	refused := errors.New("no redirects")
	client := must(e2bclient.New(e2bclient.Options{Retries: -1, HTTPClient: &http.Client{
		Transport: s, CheckRedirect: func(*http.Request, []*http.Request) error { return refused },
	}}))
	assert.ErrorIs(t, client.Kill(t.Context(), "abc"), refused)
	assert.Len(t, s.requests, 1)
}

func TestNoValueShowsASecret(t *testing.T) {
	secret := network.NewSecret("hunter2")
	config := network.Config{Egress: network.Egress{Proxy: &network.Proxy{Username: "u", Password: secret}}}
	options := e2bclient.Options{APIKey: secret}
	var out bytes.Buffer
	for _, value := range []any{
		options, must(e2bclient.New(options)), e2bclient.Key{Token: secret}, e2bclient.Sandbox{TrafficToken: secret, EnvdToken: secret},
		e2bclient.CreateOptions{Env: map[string]network.Secret{"A": secret}, Network: config}, e2bclient.Info{Network: config},
	} {
		fmt.Fprintf(&out, "%v %+v %#v\n", value, value, value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
	}
	assert.NotContains(t, out.String(), "hunter2")
}

func FuzzResponse(f *testing.F) {
	f.Add(200, "1", `{"sandboxID":"abc","network":{"rules":{"a":[null]},"egressProxy":{"username":"u"}}}`)
	f.Add(429, "Fri, 31 Dec 9999 23:59:59 GMT", `{"message":"`+adminKey+`"}`)
	f.Add(503, "99999999999999999999", "<html>"+adminKey)
	f.Fuzz(func(t *testing.T, status int, retryAfter, body string) {
		s := &script{replies: []reply{{status: status, header: "Etag: 1\nRetry-After: " + retryAfter, body: body}}}
		client := must(e2bclient.New(e2bclient.Options{Retries: -1, HTTPClient: &http.Client{Transport: s}}))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		err := client.EditNetwork(ctx, "abc", func(*network.Update) error { return nil })
		if err == nil && status/100 != 2 {
			t.Errorf("status %d is taken for success", status)
		}
		if err != nil && status/100 != 2 && strings.Contains(err.Error(), adminKey) {
			t.Errorf("the key shows in %q", err)
		}
	})
}

func TestOnlyE2BsAPIHasE2BsDomain(t *testing.T) {
	t.Setenv("E2B_API_URL", "")
	t.Setenv("E2B_DOMAIN", "")
	for _, c := range []struct{ apiURL, domain, want string }{
		{"", "", "https://3000-abc.e2b.app"},
		{"https://api.e2b.app", "", "https://3000-abc.e2b.app"},
		{"https://api.example.com/kruise/api", "", "https://3000-abc.example.com"},
		{"http://localhost:3000", "", "http://3000-abc.localhost:3000"},
		{"https://api.example.com", "example.org", "https://3000-abc.example.org"},
	} {
		offline := &http.Client{Transport: &script{replies: []reply{{status: 201, body: someSandbox}}}}
		client := must(e2bclient.New(e2bclient.Options{APIURL: c.apiURL, Domain: c.domain, HTTPClient: offline}))
		assert.Equal(t, c.want, must(client.Create(t.Context(), e2bclient.CreateOptions{})).URL(3000))
	}
}
