package e2bhttptest

import (
	"net/http"
	"net/url"
	"strings"
)

func stricterChecks() []check {
	return []check{
		{"allowOut refuses what can never match", junkInAllowOut},
		{"unknown and misplaced fields get 400", unknownFields},
		{"repeated fields get 400", repeatedFields},
		{"an empty or null PUT body gets 400", emptyPutBody},
		{"a null field is an omitted one", nullFields},
		{"space around an entry, and a range from zero, are accepted", lenientEntries},
		{"allow_internet_access:false is enough for a name", offlineWithName},
		{"allow_internet_access stays false until a PUT says true", putKeepsInternetFlag},
		{"PUT refuses to change a create-only field", createOnlyOnPut},
		{"PUT on a paused sandbox gets 409", putWhilePaused},
		{"rules refuse headers that cannot be set", impossibleHeaders},
		{"dnsServers is kept, even when empty", dnsServers},
		{"httpsPorts is kept", httpsPorts},
		{"an empty metadata filter is no filter", emptyFilter},
		{"a deleted API key is refused at once", deletedKey},
		{"an unsupported route does not look like a missing sandbox", missingRoutes},
	}
}

func additionChecks() []check {
	return []check{
		{"networkStatus is enforced after an update", networkStatus},
		{"create's response shows the network", networkInCreateResponse},
		{"If-Match with a stale ETag gets 412", ifMatch},
		{"explain says why a connection is allowed or denied", explain},
		{"Idempotency-Key replays a create", idempotentCreate},
	}
}

func junkInAllowOut(s *session) {
	var networks []string
	for _, junk := range []string{"https://example.com", "example.com:99999", "203.0.113.0/33", ""} {
		networks = append(networks, `"denyOut":["0.0.0.0/0"],"allowOut":[`+quoted(junk)+"]")
	}
	s.expectRefused(networks...)
}

func unknownFields(s *session) {
	s.expectRefused(`"deny_out":["0.0.0.0/0"]`, `"allowInternetAccess":false`)
	for _, misplaced := range []string{`"denyOut":["0.0.0.0/0"]`, `"allowInternetAccess":false`} {
		s.expect(s.send(s.createRequest(misplaced)), http.StatusBadRequest)
	}
}

func repeatedFields(s *session) { s.expectRefused(`"denyOut":["0.0.0.0/0"],"denyOut":[]`) }

func emptyPutBody(s *session) {
	path := s.create(inNetwork(someLists))
	for _, body := range []string{"", "null"} {
		s.expect(s.put(path, body), http.StatusBadRequest)
	}
}

func nullFields(s *session) {
	const nulls = `"allowOut":null,"denyOut":null,"rules":null`
	path := s.create(`"allow_internet_access":null`, inNetwork(nulls))
	s.update(path, nulls)
	s.expectNetwork(s.get(path))
}

func lenientEntries(s *session) {
	const lists = `"denyOut":[" 203.0.113.0/24 ","0.0.0.0/1"]`
	s.expectNetwork(s.get(s.create(inNetwork(lists))), lists)
}

func offlineWithName(s *session) {
	s.update(s.createOptional(inNetwork(nameLists)), offline, `"allowOut":["api.example.com"]`)
}

func putKeepsInternetFlag(s *session) {
	path := s.create(offline)
	s.update(path)
	s.expectAt(s.get(path), "false", "allowInternetAccess")
	s.update(path, `"allow_internet_access":true`)
	s.expectAt(s.get(path), "true", "allowInternetAccess")
}

func createOnlyOnPut(s *session) {
	path := s.create()
	for _, member := range []string{`"allowPublicTraffic":false`, someMask} {
		s.expect(s.put(path, object(member)), http.StatusBadRequest)
	}
}

func putWhilePaused(s *session) {
	path := s.create()
	s.pause(path)
	s.expect(s.put(path, object(someLists)), http.StatusConflict)
}

func impossibleHeaders(s *session) {
	s.expectRefused(strings.Replace(someRules, "X-Tenant", "Host", 1), strings.Replace(someRules, "X-Tenant", "Content-Length", 1))
}

func dnsServers(s *session) {
	path := s.createOptional(inNetwork(nameLists, `"dnsServers":["203.0.113.53"]`))
	s.expectAt(s.get(path), `["203.0.113.53"]`, "network", "dnsServers")
	s.update(path, nameLists, `"dnsServers":[]`)
	s.expectAt(s.get(path), "[]", "network", "dnsServers")
}

func httpsPorts(s *session) {
	path := s.createOptional(inNetwork(`"httpsPorts":[8443]`))
	s.update(path)
	s.expectAt(s.get(path), "[8443]", "network", "httpsPorts")
}

func emptyFilter(s *session) {
	s.create()
	if a := s.list("limit=1&metadata="); len(a.items()) == 0 {
		s.fail("%s: the list is empty", a)
	}
}

func deletedKey(s *session) {
	created := s.createKey()
	use := request{method: http.MethodGet, path: sandboxPath(randomName()), key: created.text("key")}
	s.expect(s.send(use), http.StatusNotFound) // fills a cache, if there is one
	s.expect(s.do(http.MethodDelete, "/api-keys/"+url.PathEscape(created.text("id")), ""), http.StatusNoContent)
	s.expect(s.send(use), http.StatusUnauthorized)
}

func networkInCreateResponse(s *session) {
	created := s.send(s.createRequest(offline, inNetwork(someLists)))
	if s.pathOf(created); created.at("network") == "" {
		s.unsupported("the response has no network")
	}
	s.expectNetwork(created, someLists)
	s.expectAt(created, "false", "allowInternetAccess")
}

func ifMatch(s *session) {
	path := s.create()
	etag := s.get(path).header.Get("Etag")
	if etag == "" {
		s.unsupported("GET has no ETag")
	}
	put := request{method: http.MethodPut, path: path + "/network", body: object(someLists), header: http.Header{"If-Match": {etag}}}
	s.expect(s.send(put), http.StatusNoContent)
	put.body = object(otherLists)
	s.expect(s.send(put), http.StatusPreconditionFailed)
	latest := s.get(path)
	s.expectNetwork(latest, someLists)
	put.header = http.Header{"If-Match": {latest.header.Get("Etag")}}
	s.expect(s.send(put), http.StatusNoContent)
}

func explain(s *session) {
	path := s.create(inNetwork(someLists))
	for _, c := range []struct{ ip, allowed, reason string }{
		{"203.0.113.1", "true", "allowOut"}, {"203.0.113.200", "false", "denyOut"}, {"192.0.2.1", "true", "default"},
	} {
		a := s.expect(s.optionalRoute(s.do(http.MethodPost, path+"/network/explain", object(`"port":443,"ip":`+quoted(c.ip)))), http.StatusOK)
		s.expectAt(a, c.allowed, "allowed")
		s.expectAt(a, quoted(c.reason), "reason")
	}
}

func idempotentCreate(s *session) {
	same, other := s.createRequest(), s.createRequest(offline)
	same.path, same.header = "/v2/sandboxes", http.Header{"Idempotency-Key": {randomName()}}
	other.path, other.header = same.path, same.header
	if s.pathOf(s.optionalRoute(s.send(same))) != s.pathOf(s.send(same)) {
		s.unsupported("the header is ignored")
	}
	s.expect(s.send(other), http.StatusConflict)
}

func networkStatus(s *session) {
	path := s.create()
	s.update(path, someLists)
	a := s.get(path)
	if a.at("networkStatus") == "" {
		s.unsupported("GET has no networkStatus")
	}
	s.expectAt(a, `"enforced"`, "networkStatus")
	s.expectAt(s.expect(s.explain(path, `"ip":"192.0.2.1","port":443`), http.StatusOK), `"enforced"`, "networkStatus")
}
