package network_test

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

// leafPaths returns the JSON path of each field of t that is not a struct.
func leafPaths(path string, t reflect.Type) (paths []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[network.Secret]() {
		return []string{path}
	}
	for _, field := range reflect.VisibleFields(t) {
		if field.Tag.Get("request") == "-" {
			continue
		}
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		paths = append(paths, leafPaths(strings.TrimPrefix(path+"."+name, "."), field.Type)...)
	}
	return paths
}

// The decoder accepts a new field by itself, so this test makes sure that the
// field also reaches the Policy, and that a platform can refuse it.
func TestEveryEgressFieldChangesThePolicyAndNeedsAFeature(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	caCert := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	proxy := func(fields string) string { return `{"egressProxy":{"address":"p.com:1"` + fields + `}}` }
	changes := map[string][2]string{
		"allowOut":                   {`{}`, `{"allowOut":["2001:db8::1"]}`},
		"denyOut":                    {`{}`, `{"denyOut":["2001:db8::1"]}`},
		"dnsServers":                 {`{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"]}`, `{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"],"dnsServers":[]}`},
		"rules.transform.headers":    {header("X", "1"), header("X", "2")},
		"egressProxy.address":        {`{}`, proxy(``)},
		"egressProxy.username":       {proxy(``), proxy(`,"username":"u"`)},
		"egressProxy.password":       {proxy(`,"username":"u"`), proxy(`,"username":"u","password":"p"`)},
		"egressProxy.tls.enabled":    {proxy(``), proxy(`,"tls":{"enabled":true}`)},
		"egressProxy.tls.serverName": {proxy(`,"tls":{"enabled":true}`), proxy(`,"tls":{"enabled":true,"serverName":"q.com"}`)},
		"egressProxy.tls.caCert":     {proxy(`,"tls":{"enabled":true}`), proxy(fmt.Sprintf(`,"tls":{"enabled":true,"caCert":%q}`, caCert))},
	}
	everything := cmp.Exporter(func(reflect.Type) bool { return true })
	for _, path := range leafPaths("", reflect.TypeFor[network.Egress]()) {
		change, known := changes[path]
		require.True(t, known, "compile %s into the Policy, and add two bodies that differ in it", path)
		assert.False(t, cmp.Equal(compile(t, change[0]), compile(t, change[1]), everything), path)
		assert.Error(t, network.Profile{}.Validate(parse(t, change[1])), path)
	}
}

func TestEveryTopLevelFieldIsLogged(t *testing.T) {
	var out bytes.Buffer
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", parse(t, everyField))
	var logged struct{ Config map[string]json.RawMessage }
	require.NoError(t, json.Unmarshal(out.Bytes(), &logged))
	for _, path := range leafPaths("", reflect.TypeFor[network.Config]()) {
		group, rest, nested := strings.Cut(path, ".")
		field, _, _ := strings.Cut(rest, ".")
		if assert.Contains(t, logged.Config, group); nested {
			assert.Contains(t, string(logged.Config[group]), `"`+field+`":`)
		}
	}
}
