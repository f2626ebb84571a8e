package e2bhttptest

import (
	"fmt"
	"net/http"
	"time"
)

// These checks cover parts of E2B's API that a server may lack.

func refreshOnlyExtends(s *session) {
	path := s.create()
	refresh := func(seconds int) time.Time {
		s.expect(s.optionalRoute(s.do(http.MethodPost, path+"/refreshes", fmt.Sprintf(`{"duration":%d}`, seconds))), http.StatusNoContent)
		return s.timeAt(s.get(path), "endAt")
	}
	before := s.timeAt(s.get(path), "endAt")
	if refresh(timeoutSeconds / 3).Before(before) {
		s.fail("a short refresh made endAt earlier")
	}
	if !refresh(2 * timeoutSeconds).After(before) {
		s.fail("a long refresh did not make endAt later")
	}
}

func totalRunning(s *session) {
	s.create()
	s.create()
	page := s.list("limit=1&" + metadataFilter(runIDKey, s.runID))
	switch total := page.header.Get("X-Total-Running"); total {
	case "":
		s.unsupported("the list has no X-Total-Running")
	case "2":
	default:
		s.fail("%s: X-Total-Running is %s, want 2", page, total)
	}
}

func pauseMode(s *session) {
	path := s.create()
	s.expectAt(s.get(path), "", "pauseMode")
	s.pause(path)
	paused := s.get(path)
	if paused.at("pauseMode") == "" {
		s.unsupported("GET has no pauseMode")
	}
	s.expectAt(paused, `"full"`, "pauseMode")
}

// missingRoutes sends only GET requests, because the other routes would create a
// fork or a snapshot.
func missingRoutes(s *session) {
	path := s.create()
	for _, route := range []string{path + "/metrics", path + "/logs", "/snapshots"} {
		if r := s.do(http.MethodGet, route, ""); r.is(http.StatusNotFound) {
			s.fail("%s gets 404, which an SDK may report as a missing sandbox; send 501", r)
		}
	}
}
