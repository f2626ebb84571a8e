package e2bhttptest

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/internal/suite"
)

func patchChecks() []check {
	return []check{
		{"PATCH adds and removes entries, and keeps the rest", patchKeepsTheRest},
		{"concurrent PATCHes lose no entry", racingPatches},
		{"a removal that leaves its destination allowed gets 409", stillAllowed},
		{"PATCH works on a paused sandbox", patchWhilePaused},
		{"an expiring entry gets 400, or is stored with its time", expiringEntries},
	}
}

func (s *session) patch(path, body string) response {
	return s.optionalRoute(s.do(http.MethodPatch, path+"/network", body))
}

func patchKeepsTheRest(s *session) {
	const patch = `{"add":{"allowOut":["192.0.2.1"]},"remove":{"allowOut":["203.0.113.0/25"]}}`
	path := s.create(inNetwork(`"allowOut":["203.0.113.0/25","198.51.100.7"]`, denyAll))
	for range 2 { // a repeat changes nothing
		s.expect(s.patch(path, patch), http.StatusNoContent)
		s.expectNetwork(s.get(path), `"allowOut":["198.51.100.7","192.0.2.1"]`, denyAll)
	}
	s.expect(s.patch(path, "{}"), http.StatusBadRequest)
}

func racingPatches(s *session) {
	path, responses := s.create(inNetwork(denyAll)), make([]response, 6)
	entry := func(i int) string { return fmt.Sprintf(`"192.0.2.%d"`, i+1) }
	if err := errors.Join(suite.Together(len(responses), func(i int) (err error) {
		responses[i], err = s.try(request{method: http.MethodPatch, path: path + "/network", body: `{"add":{"allowOut":[` + entry(i) + `]}}`})
		return err
	})...); err != nil {
		s.fail("no response: %v", err)
	}
	final := s.get(path)
	for i, a := range responses {
		if !s.optionalRoute(a).is(http.StatusNoContent) {
			s.expect(a, http.StatusConflict)
		} else if !strings.Contains(final.at("network", "allowOut"), entry(i)) {
			s.fail("%s: allowOut lacks %s, which a PATCH added", final, entry(i))
		}
	}
}

func stillAllowed(s *session) {
	path := s.create(inNetwork(someLists))
	s.expectAt(s.expect(s.patch(path, `{"remove":{"allowOut":["203.0.113.7"]}}`), http.StatusConflict), `"still_allowed"`, "error_code")
	s.expectNetwork(s.get(path), someLists)
}

func patchWhilePaused(s *session) {
	path := s.create(inNetwork(`"allowOut":["192.0.2.1"]`, denyAll))
	s.pause(path)
	s.expect(s.patch(path, `{"remove":{"allowOut":["192.0.2.1"]}}`), http.StatusNoContent)
	s.connect(path)
	s.expectNetwork(s.get(path), denyAll)
}

// expiringEntries does not wait for an expiry. It sends an entry that has already expired.
func expiringEntries(s *session) {
	path := s.create(inNetwork(someLists))
	a := s.put(path, object(`"allowOut":["192.0.2.1 for 1h","192.0.2.2 until 1999-01-01T00:00:00Z"]`, denyAll))
	stored := s.get(path)
	if a.status/100 != 2 {
		s.expect(a, http.StatusBadRequest)
		s.expectNetwork(stored, someLists)
		return
	}
	end, err := time.Parse(time.RFC3339, strings.TrimSuffix(strings.TrimPrefix(stored.at("network", "allowOut"), `["192.0.2.1 until `), `"]`))
	if lifetime := end.Sub(s.timeAt(stored, "startedAt")); err != nil || lifetime < 50*time.Minute || lifetime > 70*time.Minute {
		s.fail("%s: allowOut is %s, want only 192.0.2.1, until an hour from now", stored, stored.at("network", "allowOut"))
	}
	s.update(path, `"allowOut":`+stored.at("network", "allowOut"), denyAll)
	s.expectAt(s.get(path), stored.at("network", "allowOut"), "network", "allowOut")
}
