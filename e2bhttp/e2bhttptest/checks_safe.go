package e2bhttptest

import (
	"net/http"
	"strings"
)

// safetyChecks find a server that opens a sandbox, or leaks a credential, when
// nobody asked for that.
func safetyChecks() []check {
	return []check{
		{"a body that would leave a sandbox open by omitting denyOut gets 400", omittedDenyOut},
		{"an empty denyOut survives a round trip", emptyDenyOut},
		{"a misspelled or wrapped create field gets 400", lookalikeFields},
		{"a name opens a DNS server only on port 53", dnsOnlyOnPort53},
		{"a proxy lets no UDP out beside it", noUDPBesideAProxy},
		{"a rule for a public suffix, or with a misspelled placeholder, gets 400", riskyRules},
		{"a restricted key does not see another key's header values", hiddenHeaderValues},
		{"the responses name the sandbox's domain", namesDomain},
	}
}

func omittedDenyOut(s *session) {
	const address = `"allowOut":["203.0.113.7"]`
	s.expectRefused(address)
	path := s.create(inNetwork(denyAll))
	s.expect(s.put(path, object(someRules)), http.StatusBadRequest)
	s.expectNetwork(s.get(path), denyAll)
}

func emptyDenyOut(s *session) {
	path := s.create(inNetwork(allowsOne))
	a := s.get(path)
	s.expectAt(a, "[]", "network", "denyOut")
	s.expect(s.put(path, a.at("network")), http.StatusNoContent)
}

func lookalikeFields(s *session) {
	for _, member := range []string{`"denyOutt":["0.0.0.0/0"]`, `"networkPolicy":` + object(denyAll)} {
		s.expect(s.send(s.createRequest(member)), http.StatusBadRequest)
	}
}

func dnsOnlyOnPort53(s *session) {
	const server = `"ip":"203.0.113.53",`
	path := s.createOptional(inNetwork(nameLists, `"dnsServers":["203.0.113.53"]`))
	s.expectVerdicts(path, server+`"protocol":"dns","host":"api.example.com"`, server+`"port":443`, server+`"port":853`, server+`"protocol":"icmp"`)
}

func noUDPBesideAProxy(s *session) {
	const server = `"ip":"192.0.2.1","port":443`
	s.expectVerdicts(s.createOptional(inNetwork(`"egressProxy":{"address":"203.0.113.5:1080"}`)), server, server+`,"protocol":"udp"`)
}

func riskyRules(s *session) {
	s.expectRefused(strings.Replace(someRules, "api.example.com", "*.com", 1), strings.Replace(someRules, "t1", "${e2b.secret.token}", 1))
}

func hiddenHeaderValues(s *session) {
	key, value := s.expectRestrictedKey(s.tryRestrictedKey("scope", "sandboxes")).text("key"), randomName()
	path := s.createOptional(inNetwork(strings.Replace(someRules, "t1", value, 1)))
	shown := s.send(request{method: http.MethodGet, path: path, key: key})
	if shown.is(http.StatusNotFound) { // keys own sandboxes here
		return
	}
	connected := s.send(request{method: http.MethodPost, path: path + "/connect", body: `{"timeout":60}`, key: key})
	for _, a := range []response{shown, connected} {
		if strings.Contains(a.body, value) {
			s.fail("%s: the response shows the header value", a)
		}
	}
	if !isEmpty(shown.at("network", "rules")) {
		s.expect(s.send(request{method: http.MethodPut, path: path + "/network", body: shown.at("network"), key: key}), http.StatusBadRequest)
	}
}

// namesDomain matters because the SDKs otherwise send a sandbox's tokens to E2B's domain.
func namesDomain(s *session) {
	created := s.send(s.createRequest())
	s.expectFields(s.get(s.pathOf(created)), "domain")
	s.expectFields(created, "domain")
}
