package e2bhttptest

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/e2bnet/e2bnet/internal/suite"
)

func networkChecks() []check {
	return []check{
		{"GET returns the lists as written", listsAsWritten},
		{"allowOut takes names and wildcards", namesAndWildcards},
		{"allow_internet_access is stored by create and by PUT", internetFlag},
		{"POST /v2/sandboxes takes the same network", createV2},
		{"PUT returns 204 and replaces the lists", putReplaces},
		{"PUT clears what it omits", putClears},
		{"PUT keeps maskRequestHost", putKeepsMask},
		{"a private sandbox has a traffic token, and stays private", privateSandbox},
		{"rules are returned as written, and replaced", rulesAsWritten},
		{"the proxy's password is never shown", proxyPassword},
		{"denyOut takes only addresses and ranges", badDenyOut},
		{"a name in allowOut needs 0.0.0.0/0 in denyOut", nameNeedsDenyAll},
		{"a refused PUT changes nothing", refusedPut},
		{"concurrent PUTs leave one whole policy", racingPuts},
		{"the network survives pause and resume", survivesPause},
	}
}

func listsAsWritten(s *session) {
	const lists = `"allowOut":["203.0.113.9/24","198.51.100.7","198.51.100.7"],"denyOut":["203.0.113.0/24","192.0.2.1"]`
	s.expectNetwork(s.get(s.create(inNetwork(lists))), lists)
}

func namesAndWildcards(s *session) {
	const lists = `"allowOut":["api.example.com","*.example.org"],"denyOut":["0.0.0.0/0"]`
	s.expectNetwork(s.get(s.createOptional(inNetwork(lists))), lists)
}

func internetFlag(s *session) {
	created, updated := s.create(offline), s.create()
	s.update(updated, offline)
	for _, path := range []string{created, updated} {
		a := s.get(path)
		s.expectAt(a, "false", "allowInternetAccess")
		s.expectNetwork(a) // the flag adds no entry
	}
}

func createV2(s *session) {
	r := s.createRequest(offline, inNetwork(someLists))
	r.path, r.body = "/v2/sandboxes", strings.Replace(r.body, `"secure":true,`, "", 1)
	a := s.get(s.pathOf(s.optionalRoute(s.send(r))))
	s.expectNetwork(a, someLists)
	s.expectAt(a, "false", "allowInternetAccess")
}

func putReplaces(s *session) {
	path := s.create(inNetwork(someLists))
	s.expect(s.put(path, object(otherLists)), http.StatusNoContent)
	s.expectNetwork(s.get(path), otherLists)
}

func putClears(s *session) {
	const denyOnly = `"denyOut":["192.0.2.0/24"]`
	path := s.create(inNetwork(someLists))
	s.update(path, denyOnly)
	s.expectNetwork(s.get(path), denyOnly)
	s.update(path)
	s.expectNetwork(s.get(path))
}

func putKeepsMask(s *session) {
	path := s.createOptional(inNetwork(someMask))
	s.expectNetwork(s.get(path), someMask)
	s.update(path, someLists)
	s.expectNetwork(s.get(path), someMask, someLists)
}

func privateSandbox(s *session) {
	created := s.optionalFeature(s.send(s.createRequest(inNetwork(`"allowPublicTraffic":false`))))
	path := s.pathOf(created)
	s.expectFields(created, "trafficAccessToken")
	s.update(path, someLists)
	a := s.get(path)
	s.expectAt(a, "false", "network", "allowPublicTraffic")
	s.expectAt(a, "", "trafficAccessToken")
	if a := s.connect(path); a.status/100 == 2 && a.text("trafficAccessToken") != created.text("trafficAccessToken") {
		s.fail("%s: the traffic token is not the one from create", a)
	}
}

func rulesAsWritten(s *session) {
	const otherRules = `"rules":{"www.example.com":[{"transform":{"headers":{"X-Tenant":"t2"}}}]}`
	path := s.createOptional(inNetwork(someRules))
	s.expectNetwork(s.get(path), someRules)
	s.update(path, otherRules)
	s.expectNetwork(s.get(path), otherRules)
	s.update(path)
	s.expectNetwork(s.get(path))
}

func proxyPassword(s *session) {
	password := randomName()
	proxy := fmt.Sprintf(`"egressProxy":{"address":"203.0.113.5:1080","username":"user","password":%q}`, password)
	path := s.createOptional(inNetwork(proxy))
	s.expectAt(s.get(path), `"203.0.113.5:1080"`, "network", "egressProxy", "address")
	s.update(path, proxy)
	s.get(path)
	s.connect(path)
	s.do(http.MethodGet, "/v2/sandboxes?"+metadataFilter(runIDKey, s.runID), "")
	for i, a := range s.exchanges {
		if strings.Contains(a.body, password) {
			s.exchanges = s.exchanges[:i+1] // so that the transcript ends with it
			s.fail("%s: the response shows the password", a)
		}
	}
}

func badDenyOut(s *session) {
	s.expectRefused(`"denyOut":["example.com"]`, `"denyOut":["203.0.113.0/33"]`, `"denyOut":["203.0.113.7:443"]`)
}

func nameNeedsDenyAll(s *session) {
	s.expectRefused(`"allowOut":["example.com"]`, `"allowOut":["example.com"],"denyOut":["203.0.113.0/24"]`)
}

func refusedPut(s *session) {
	path := s.create(inNetwork(someLists))
	s.expect(s.put(path, `{"allowOut":["192.0.2.1"],"denyOut":["192.0.2.0/24","not an address"]}`), http.StatusBadRequest)
	s.expectNetwork(s.get(path), someLists)
}

func racingPuts(s *session) {
	path, responses := s.create(), make([]response, 6)
	if err := errors.Join(suite.Together(len(responses), func(i int) (err error) {
		body := fmt.Sprintf(`{"allowOut":["192.0.2.%d"],"denyOut":["203.0.113.%d"]}`, i+1, i+1)
		responses[i], err = s.try(request{method: http.MethodPut, path: path + "/network", body: body})
		return err
	})...); err != nil {
		s.fail("no response: %v", err)
	}
	final, whole := s.get(path), false
	for _, a := range responses {
		if a.status/100 != 2 {
			s.expect(a, http.StatusConflict)
			continue
		}
		sent := response{body: a.request.body}
		whole = whole || sent.at("allowOut") == final.at("network", "allowOut") && sent.at("denyOut") == final.at("network", "denyOut")
	}
	if !whole {
		s.fail("%s: the lists are not those of any one PUT that succeeded", final)
	}
}

func survivesPause(s *session) {
	path := s.create(inNetwork(otherLists))
	s.update(path, someLists)
	before := s.get(path)
	s.pause(path)
	if a := s.connect(path); a.status/100 != 2 {
		s.expect(a, http.StatusCreated)
	}
	after := s.get(path)
	for _, name := range []string{"allowOut", "denyOut"} {
		s.expectAt(after, before.at("network", name), "network", name)
	}
}
