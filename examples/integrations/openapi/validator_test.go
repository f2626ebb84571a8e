package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// validator is a transport that hands each request to a handler, and checks
// both it and the response.
type validator struct {
	api    http.Handler
	spec   *openapi3.T
	router routers.Router

	violations []error
	// checked holds "METHOD /path STATUS" for each exchange that the spec has.
	checked map[string]bool
	// beyond holds the routes, statuses, parameters and fields that the spec
	// lacks. It allows unknown fields, so a misspelt one would otherwise pass.
	beyond map[string]bool
	// checkHeaders adds the response headers that the spec lacks to beyond.
	checkHeaders bool
	// seen holds the spec's fields that some body had.
	seen map[*openapi3.SchemaRef]bool
}

// newValidator checks against E2B's document.
func newValidator(t *testing.T, api http.Handler) *validator {
	return validatorOf(t, testenv.Reference(t, "e2b-openapi.yml"), api)
}

func validatorOf(t *testing.T, file string, api http.Handler) *validator {
	spec, err := openapi3.NewLoader().LoadFromFile(file)
	require.NoError(t, err)
	spec.Servers = nil // or only the document's own host would match
	router, err := legacy.NewRouter(spec, openapi3.AllowExtraSiblingFields("description"))
	require.NoError(t, err)
	return &validator{api: api, spec: spec, router: router, checked: map[string]bool{}, beyond: map[string]bool{}, seen: map[*openapi3.SchemaRef]bool{}}
}

func (v *validator) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	withBody := func() *http.Request {
		clone := r.Clone(r.Context())
		clone.Body = io.NopCloser(bytes.NewReader(body))
		return clone
	}
	w := httptest.NewRecorder()
	v.api.ServeHTTP(w, withBody())
	if err := v.check(withBody(), body, w); err != nil {
		v.violations = append(v.violations, fmt.Errorf("%s %s: %w", r.Method, r.URL, err))
	}
	return w.Result(), nil
}

func (v *validator) check(r *http.Request, body []byte, w *httptest.ResponseRecorder) error {
	route, pathParams, err := v.router.FindRoute(r)
	if errors.As(err, new(*routers.RouteError)) {
		v.beyond["route "+r.Method+" "+sandboxID.ReplaceAllString(r.URL.Path, "{sandboxID}")] = true
		return nil
	} else if err != nil {
		return err
	}
	options := &openapi3filter.Options{
		AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, SkipSettingDefaults: true, MultiError: true,
	}
	request := &openapi3filter.RequestValidationInput{Request: r, PathParams: pathParams, Route: route, Options: options}
	errs := []error{openapi3filter.ValidateRequest(r.Context(), request)}
	for name := range r.URL.Query() {
		if route.Operation.Parameters.GetByInAndName("query", name) == nil {
			v.beyond["parameter "+name] = true
		}
	}
	if declared := route.Operation.RequestBody; declared != nil {
		v.noteFields("request ", declared.Value.Content, body)
	}

	exchange := fmt.Sprint(r.Method, " ", route.Path, " ", w.Code)
	declared := route.Operation.Responses.Status(w.Code)
	if declared == nil { // it must still have the form of E2B's errors
		v.beyond["status "+exchange] = true
		return errors.Join(append(errs, v.spec.Components.Schemas["Error"].Value.VisitJSON(decoded(w.Body.Bytes())))...)
	}
	v.checked[exchange] = true
	v.noteFields("response ", declared.Value.Content, w.Body.Bytes())
	if v.checkHeaders {
		v.noteHeaders(declared.Value.Headers, w.Header())
	}
	response := &openapi3filter.ResponseValidationInput{RequestValidationInput: request, Status: w.Code, Header: w.Header(), Options: options}
	return errors.Join(append(errs, openapi3filter.ValidateResponse(r.Context(), response.SetBodyBytes(w.Body.Bytes())))...)
}

func (v *validator) noteHeaders(declared openapi3.Headers, header http.Header) {
	known := append(slices.Collect(maps.Keys(declared)), "Content-Type", "Cache-Control", "X-Content-Type-Options")
	for name := range header {
		if !slices.ContainsFunc(known, func(other string) bool { return strings.EqualFold(name, other) }) {
			v.beyond["header "+name] = true
		}
	}
}

func property(schema *openapi3.SchemaRef, name string) *openapi3.SchemaRef {
	for _, part := range slices.Concat(schema.Value.AllOf, schema.Value.AnyOf) {
		if found := property(part, name); found != nil {
			return found
		}
	}
	return schema.Value.Properties[name]
}

func decoded(text []byte) (value any) {
	_ = json.Unmarshal(text, &value) // invalid JSON leaves nil, which the schema rejects
	return value
}

func (v *validator) noteFields(where string, content openapi3.Content, body []byte) {
	var walk func(name string, schema *openapi3.SchemaRef, value any)
	walk = func(name string, schema *openapi3.SchemaRef, value any) {
		switch value := value.(type) {
		case []any:
			for _, item := range value {
				walk(name, schema.Value.Items, item)
			}
		case map[string]any:
			for key, member := range value {
				if known := property(schema, key); known != nil {
					v.seen[known] = true
					walk(key+".", known, member)
				} else if others := schema.Value.AdditionalProperties.Schema; others != nil {
					walk(name, others, member)
				} else {
					v.beyond[where+name+key] = true
				}
			}
		}
	}
	if media := content.Get("application/json"); media != nil {
		walk("", media.Schema, decoded(body))
	}
}
