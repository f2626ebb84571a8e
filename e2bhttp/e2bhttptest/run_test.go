package e2bhttptest_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bhttptest"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/network"
)

func run(t *testing.T, o e2bhttptest.Options) e2bhttptest.Report {
	t.Helper()
	report, err := e2bhttptest.Run(t.Context(), o)
	require.NoError(t, err)
	return report
}

func named(report e2bhttptest.Report, status e2bhttptest.Status) (names []string) {
	for _, result := range report.Results {
		if result.Status == status {
			names = append(names, result.Name)
		}
	}
	return names
}

func TestTheExampleServerPassesEveryCheck(t *testing.T) {
	program := exampletest.Build(t, "github.com/e2bnet/e2bnet/examples/server")
	for ownership, prefix := range map[string]string{"key": "", "team": "/kruise/api/"} {
		t.Run(ownership, func(t *testing.T) {
			server := exampletest.Start(t, exec.Command(program, "-ownership", ownership))
			o := e2bhttptest.Options{URL: " " + server.URL + prefix, APIKey: network.NewSecret(exampletest.AdminKey + "\n")}
			report := run(t, o)
			assert.Len(t, named(report, e2bhttptest.Pass), len(report.Results), "%s", report)
			assert.True(t, report.Conforms())
			e2bhttptest.Test(t, o)

			client, err := e2bclient.New(e2bclient.Options{APIURL: o.URL, APIKey: o.APIKey})
			require.NoError(t, err)
			for left, err := range client.List(t.Context(), e2bclient.ListOptions{}) {
				t.Errorf("a sandbox is left: %v, %v", left, err)
			}
			keys, err := client.ListKeys(t.Context(), "")
			require.NoError(t, err)
			assert.Len(t, keys, 1)
		})
	}
}

func TestARefusedFeatureIsNotAFailure(t *testing.T) {
	s, err := newServer(network.Profile{}, status(`/pause$|/explain$|/api-keys$`, 204, 501))
	require.NoError(t, err)
	report := run(t, s.options())
	assert.Empty(t, named(report, e2bhttptest.Fail), "%s", report)
	assert.Subset(t, named(report, e2bhttptest.NotSupported), []string{
		"allowOut takes names and wildcards", "the proxy's password is never shown", "the network survives pause and resume",
	})
	assert.True(t, report.Conforms())
}

func TestBehavingAsE2BDoesConforms(t *testing.T) {
	report := run(t, mustServer(t, status(put, 409, 404)).options())
	assert.Equal(t, []string{"PUT on a paused sandbox gets 409"}, named(report, e2bhttptest.Fail))
	assert.True(t, report.Conforms())
}

func TestAKeyOfTheSameTeamIsNotTakenForAForeignOne(t *testing.T) {
	s := mustServer(t, nil)
	o := s.options()
	_, token, err := s.keys.Create(t.Context(), apikey.Spec{Team: "blue", Name: "ci"})
	require.NoError(t, err)
	o.APIKey = network.NewSecret(token)
	report := run(t, o)
	assert.Equal(t, []string{"another owner's sandbox gets 404"}, named(report, e2bhttptest.NotSupported))
	assert.Empty(t, named(report, e2bhttptest.Fail))

	o.OtherKey = network.NewSecret(exampletest.AdminKey)
	report = run(t, o)
	assert.Len(t, named(report, e2bhttptest.Pass), len(report.Results))
	keys, err := s.keys.List(t.Context(), "blue")
	require.NoError(t, err)
	assert.Len(t, keys, 1)
}

func TestNoCredentialOrEscapeCodeReachesTheReport(t *testing.T) {
	const key, made, token = "my-own-login", "made-by-the-server", "agent-credential"
	s := mustServer(t, func(x *exchange) {
		sent := x.Header.Get("X-Api-Key")
		x.Header.Set("X-Api-Key", strings.Replace(sent, key, exampletest.AdminKey, 1))
		if x.forward(); x.status != 401 {
			x.status++ // so that every check fails and prints its transcript
			x.responseBody = fmt.Sprintf(`{"echo":%q,"key":%q,"envdAccessToken":%q,"again":"%s",%s`, sent, made, token, token, strings.TrimPrefix(x.responseBody, "{"))
		}
		if x.Method == http.MethodGet {
			x.responseBody = "\x1b[2J" + x.responseBody
		}
	})
	o := s.options()
	o.APIKey = network.NewSecret(key)
	report := run(t, o)
	text := fmt.Sprintf("%s %#v %+v", report, report, o)
	require.Contains(t, text, `"echo":"[redacted]"`)
	for _, secret := range []string{key, made, token, "\x1b"} {
		assert.NotContains(t, text, secret)
	}
	assert.NotRegexp(t, `e2b_[0-9a-f]`, text)
}

func TestRunRemovesWhatItMadeAndNothingElse(t *testing.T) {
	var creates atomic.Int32
	s := mustServer(t, func(x *exchange) {
		x.URL.RawQuery = "" // a server that ignores filters
		if x.forward(); x.Method == http.MethodPost && x.URL.Path == "/sandboxes" && creates.Add(1) == 5 {
			x.status = 0 // the response is lost
		}
	})
	o := s.options()
	client, err := e2bclient.New(e2bclient.Options{APIURL: o.URL, APIKey: o.APIKey, HTTPClient: o.HTTPClient})
	require.NoError(t, err)
	users, err := client.Create(t.Context(), e2bclient.CreateOptions{})
	require.NoError(t, err)

	assert.Contains(t, run(t, o).String(), "< no response")
	require.Len(t, s.runtime.Guests(), 1)
	assert.Equal(t, users.ID, s.runtime.Guests()[0].ID)
}

func TestRunCleansUpWhenCanceled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := mustServer(t, before(`^POST /v2/sandboxes$`, func(*exchange) { cancel() }))
	report, err := e2bhttptest.Run(ctx, s.options())
	require.ErrorIs(t, err, context.Canceled)
	assert.NotEmpty(t, named(report, e2bhttptest.Pass))
	assert.Empty(t, named(report, e2bhttptest.Fail))
	assert.Empty(t, s.runtime.Guests())
}

func TestRunNamesWhatItCouldNotRemove(t *testing.T) {
	s := mustServer(t, before(`^DELETE /sandboxes`, func(x *exchange) { x.Method = http.MethodPatch }))
	report := run(t, s.options())
	assert.Len(t, report.Leftovers, len(s.runtime.Guests()))
	assert.Contains(t, report.String(), "Could not remove: /sandboxes/")
	t.Log(len(report.Leftovers), "sandboxes in one run")
	assert.InDelta(t, 80, len(report.Leftovers), 10, "as the package's comment says")
}

func TestRunWaitsOutARateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		report := run(t, mustServer(t, func(x *exchange) {
			if requests.Add(1)%50 == 0 {
				x.status, x.header = 429, http.Header{"Retry-After": {"2"}}
				return
			}
			x.forward()
		}).options())
		assert.Len(t, named(report, e2bhttptest.Pass), len(report.Results), "%s", report)
	})
}

func TestAWrongPathIsOneFailure(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	report := run(t, e2bhttptest.Options{URL: server.URL, APIKey: network.NewSecret("e2b_0")})
	require.Len(t, report.Results, 1)
	assert.False(t, report.Conforms())
	assert.Contains(t, report.Results[0].Detail, "check the URL's path")
}

func TestARedirectIsNotFollowed(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the key went to another host") }))
	defer other.Close()
	server := httptest.NewServer(http.RedirectHandler(other.URL, http.StatusTemporaryRedirect))
	defer server.Close()
	assert.Contains(t, run(t, e2bhttptest.Options{URL: server.URL, APIKey: network.NewSecret("e2b_0")}).String(), "< 307 [Location: "+other.URL)
}

func TestBadOptionsAreAnError(t *testing.T) {
	t.Setenv("E2B_API_URL", "http://127.0.0.1:1")
	t.Setenv("E2B_API_KEY", exampletest.AdminKey)
	for want, edit := range map[string]func(*e2bhttptest.Options){
		"the URL is empty":           func(o *e2bhttptest.Options) { o.URL = "" },
		"is not an http or https":    func(o *e2bhttptest.Options) { o.URL = "localhost:3000" },
		"the key is empty":           func(o *e2bhttptest.Options) { o.APIKey = network.Secret{} },
		"the other key is the same":  func(o *e2bhttptest.Options) { o.OtherKey = o.APIKey },
		"the server rejects the key": func(o *e2bhttptest.Options) { o.APIKey = network.NewSecret(apikey.NewToken()) },
		"no response":                func(o *e2bhttptest.Options) { o.HTTPClient.Transport = mustServer(t, func(*exchange) {}) },
	} {
		o := mustServer(t, nil).options()
		edit(&o)
		report, err := e2bhttptest.Run(t.Context(), o)
		assert.ErrorContains(t, err, want)
		assert.False(t, report.Conforms())
	}
}
