package routers

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bhttptest"
	"github.com/e2bnet/e2bnet/examples/integrations/internal/apitest"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.TestMode)
	m.Run()
}

type mount func(api, putNetwork http.Handler) http.Handler

func inEachRouter(t *testing.T, test func(*testing.T, mount)) {
	for name, mount := range map[string]mount{"gin": inGin, "chi": inChi, "ServeMux": inServeMux} {
		t.Run(name, func(t *testing.T) { test(t, mount) })
	}
}

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func put(router http.Handler, user, path, body string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodPut, path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("X-API-Key", user)
	router.ServeHTTP(w, r)
	return w
}

func TestTheWholeAPIPassesEveryConformanceCheck(t *testing.T) {
	inEachRouter(t, func(t *testing.T, mount mount) {
		url := serve(t, mount(apitest.New(t, &sandboxtest.Runtime{}, nil), http.NotFoundHandler()))
		report, err := e2bhttptest.Run(t.Context(), e2bhttptest.Options{URL: url + "/e2b", APIKey: network.NewSecret(exampletest.AdminKey)})
		require.NoError(t, err)
		require.True(t, report.Conforms(), "%s", report)
		for _, result := range report.Results {
			assert.Equal(t, e2bhttptest.Pass, result.Status, "%+v", result)
		}
	})
}

func authenticate(r *http.Request) (e2bhttp.Caller, error) {
	if user := userOf(r); user != "" {
		return e2bhttp.Caller{Owner: user}, nil
	}
	return e2bhttp.Caller{}, apikey.ErrInvalid
}

func TestTheWholeAPISeesTheHostsLogin(t *testing.T) {
	inEachRouter(t, func(t *testing.T, mount mount) {
		router := mount(apitest.New(t, &sandboxtest.Runtime{}, authenticate), http.NotFoundHandler())
		ada, err := e2bclient.New(e2bclient.Options{APIURL: serve(t, router) + "/e2b", APIKey: network.NewSecret("ada")})
		require.NoError(t, err)
		sb, err := ada.Create(t.Context(), e2bclient.CreateOptions{})
		require.NoError(t, err)
		for user, status := range map[string]int{"ada": 204, "bob": 404, "": 401} {
			assert.Equal(t, status, put(router, user, "/e2b/sandboxes/"+sb.ID+"/network", "{}").Code, user)
		}
	})
}

func TestTheSingleHandlerGetsTheIDAndTheUser(t *testing.T) {
	inEachRouter(t, func(t *testing.T, mount mount) {
		stored := map[string][]string{}
		router := mount(http.NotFoundHandler(), &e2bhttp.NetworkHandler{Update: func(r *http.Request, id string, u network.Update) error {
			if userOf(r) != "ada" {
				return sandbox.ErrNotFound
			}
			stored[id] = u.DenyOut
			return nil
		}})
		assert.Equal(t, 204, put(router, "ada", "/vms/vm%201/network", `{"denyOut":["0.0.0.0/0"]}`).Code)
		assert.Equal(t, 404, put(router, "bob", "/vms/vm%201/network", `{}`).Code)
		refusal := put(router, "ada", "/vms/vm%201/network", `{"deny_out":[]}`)
		assert.Equal(t, 400, refusal.Code)
		assert.Contains(t, refusal.Body.String(), `"code":400`)
		assert.Equal(t, map[string][]string{"vm 1": {"0.0.0.0/0"}}, stored)
	})
}

// These are the facts that docs/embedding.md gives, and that the handlers depend on.
func TestWhatRoutersPassToHandlers(t *testing.T) {
	var seen *http.Request
	spy := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { seen = r })

	plainGin := gin.New()
	plainGin.PUT("/vms/:id/network", ginLogin, gin.WrapH(spy))
	put(plainGin, "ada", "/vms/1/network", "")
	assert.Empty(t, seen.PathValue("id"))
	assert.Nil(t, seen.Context().Value("user"))

	plainChi := chi.NewRouter()
	plainChi.Mount("/e2b", spy)
	put(plainChi, "ada", "/e2b/sandboxes", "")
	assert.Equal(t, "/e2b/sandboxes", seen.URL.Path)
}

// ownRequest and ownResponse are a host's types, with a gin handler of its own.
type ownRequest struct {
	TemplateID string `json:"templateID" binding:"required"`
	e2bhttp.NetworkInfo
	GPUs int `json:"gpus"`
}

type ownResponse struct {
	GPUs int `json:"gpus"`
	e2bhttp.NetworkInfo
}

func createInGin(c *gin.Context) {
	config, err := e2bhttp.DecodeCreate(c.Request, network.E2B())
	if err != nil {
		apiErr := e2bhttp.AsError(err)
		c.JSON(apiErr.Status, apiErr)
		return
	}
	var own ownRequest
	if c.BindJSON(&own) == nil {
		c.JSON(http.StatusCreated, ownResponse{GPUs: own.GPUs, NetworkInfo: e2bhttp.NewNetworkInfo(config)})
	}
}

func TestPlainFunctionsLeaveTheHostsOwnFieldsToTheHost(t *testing.T) {
	router := gin.New()
	router.PUT("/", createInGin)
	created := put(router, "", "/", `{"templateID":"base","gpus":2,"allow_internet_access":false,
		"network":{"egressProxy":{"address":"proxy.example.com:1080","username":"u","password":"hunter2"}}}`)
	assert.JSONEq(t, `{"gpus":2,"allowInternetAccess":false,"network":{"egressProxy":{"address":"proxy.example.com:1080","username":"u"}}}`, created.Body.String())

	refused := put(router, "", "/", `{"templateID":"base","network":{"denyOut":["example.com"]}}`)
	assert.Equal(t, 400, refused.Code)
	assert.Contains(t, refused.Body.String(), "denyOut[0]")
	assert.Equal(t, 400, put(router, "", "/", `{"gpus":2}`).Code, "the host's own validation")
}
