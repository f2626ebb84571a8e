package e2bhttptest

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// The checks use only documentation addresses and domains.
const (
	someLists  = `"allowOut":["198.51.100.7","203.0.113.0/25"],"denyOut":["203.0.113.0/24"]`
	otherLists = `"allowOut":["192.0.2.1"],"denyOut":["192.0.2.0/24"]`
	nameLists  = `"allowOut":["api.example.com"],"denyOut":["0.0.0.0/0"]`
	someRules  = `"rules":{"api.example.com":[{"transform":{"headers":{"X-Tenant":"t1"}}}]}`
	someMask   = `"maskRequestHost":"localhost:${PORT}"`
	offline    = `"allow_internet_access":false`

	// The metadata of each sandbox has the run's ID, and text that needs encoding.
	runIDKey                 = "e2bhttptest"
	escapedKey, escapedValue = "run id", "a&b=c 100%"
	timeoutSeconds           = 180
)

func object(members ...string) string { return "{" + strings.Join(members, ",") + "}" }

func inNetwork(members ...string) string { return `"network":` + object(members...) }

func sandboxPath(id string) string { return "/sandboxes/" + url.PathEscape(id) }

// metadataFilter encodes a pair three times, as the official SDKs do.
func metadataFilter(key, value string) string {
	escape := func(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
	return "metadata=" + escape(escape(escape(key))+"="+escape(escape(value)))
}

// createRequest has the fields that the SDKs always send, followed by members.
func (s *session) createRequest(members ...string) request {
	common := fmt.Sprintf(`"templateID":%s,"timeout":%d,"secure":true,"metadata":{%q:%q}`, quoted(s.template), timeoutSeconds, runIDKey, s.runID)
	return request{method: http.MethodPost, path: "/sandboxes", body: object(append([]string{common}, members...)...)}
}

// create returns a new sandbox's path.
func (s *session) create(members ...string) string {
	return s.pathOf(s.send(s.createRequest(members...)))
}

// createOptional is create with a feature that a server may reject.
func (s *session) createOptional(members ...string) string {
	return s.pathOf(s.optionalFeature(s.send(s.createRequest(members...))))
}

// pathOf accepts any 2xx. The create check tests the status, so one bug fails one check.
func (s *session) pathOf(created response) string {
	if created.status/100 != 2 {
		s.expect(created, http.StatusCreated)
	}
	s.expectFields(created, "sandboxID")
	return sandboxPath(created.text("sandboxID"))
}

func (s *session) get(path string) response {
	return s.expect(s.do(http.MethodGet, path, ""), http.StatusOK)
}

func (s *session) put(path, body string) response { return s.do(http.MethodPut, path+"/network", body) }

// update accepts any 2xx. The PUT check tests the status.
func (s *session) update(path string, members ...string) {
	if a := s.put(path, object(members...)); a.status/100 != 2 {
		s.expect(a, http.StatusNoContent)
	}
}

func (s *session) pause(path string) {
	s.expect(s.optionalRoute(s.do(http.MethodPost, path+"/pause", "{}")), http.StatusNoContent)
}

func (s *session) connect(path string) response {
	return s.do(http.MethodPost, path+"/connect", fmt.Sprintf(`{"timeout":%d}`, timeoutSeconds))
}

func (s *session) list(query string) response {
	return s.expect(s.optionalRoute(s.do(http.MethodGet, "/v2/sandboxes?"+query, "")), http.StatusOK)
}

// createKey ends the check if this key may not create others, as on E2B.
func (s *session) createKey() response {
	a := s.optionalRoute(s.do(http.MethodPost, "/api-keys", `{"name":"e2bhttptest"}`))
	if a.is(http.StatusUnauthorized, http.StatusForbidden) {
		s.unsupported("an API key may not create keys")
	}
	s.expectFields(s.expect(a, http.StatusCreated), "id", "key")
	return a
}

func (s *session) optionalRoute(a response) response {
	if a.is(http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented) {
		s.unsupported("%s gets %d", a, a.status)
	}
	return a
}

func (s *session) optionalFeature(a response) response {
	if a.is(http.StatusBadRequest, http.StatusForbidden, http.StatusNotImplemented) {
		s.unsupported("refused with %d: %s", a.status, a.text("message"))
	}
	return a
}

func (s *session) expect(a response, status int) response {
	if a.status != status {
		s.fail("%s: got %d, want %d", a, a.status, status)
	}
	return a
}

func (s *session) expectFields(a response, names ...string) {
	for _, name := range names {
		if value := a.at(name); value == "" || value == "null" || value == `""` && name != "clientID" {
			s.fail("%s: the response lacks %s", a, name)
		}
	}
}

// expectAt takes JSON, and "" for a field that is omitted or empty.
func (s *session) expectAt(a response, want string, path ...string) {
	want = response{body: want}.at()
	if got := a.at(path...); got != want && (want != "" || !isEmpty(got)) {
		s.fail("%s: %s is %s, want %s", a, strings.Join(path, "."), cmp.Or(got, "missing"), cmp.Or(want, "none"))
	}
}

// expectNetwork requires these members, and none of the others that the checks set.
func (s *session) expectNetwork(a response, members ...string) {
	want := response{body: object(members...)}
	for _, name := range []string{"allowOut", "denyOut", "rules", "maskRequestHost"} {
		s.expectAt(a, want.at(name), "network", name)
	}
}

// expectRefused requires 400 for each network, on create and on PUT.
func (s *session) expectRefused(networks ...string) {
	for _, members := range networks {
		s.expect(s.send(s.createRequest(inNetwork(members))), http.StatusBadRequest)
	}
	path := s.create()
	for _, members := range networks {
		s.expect(s.put(path, object(members)), http.StatusBadRequest)
	}
}
