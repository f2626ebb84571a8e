package e2bhttptest

import (
	"net/http"
	"slices"
	"strings"
)

const denyAll = `"denyOut":["0.0.0.0/0"]`

// extensionChecks pass on a server that refuses an extension in the specified way.
func extensionChecks() []check {
	return []check{
		{"the log and the suggestion have their fields, or both get 501", logAndSuggestion},
		{"a followed log is a stream of rows, which ends with the sandbox", followLog},
		{"preview warns, refuses what PUT refuses, and changes nothing", preview},
		{"preview agrees with PUT on a stale ETag and a paused sandbox", previewInEachState},
		{"create returns warnings", createWarnings},
		{"PUT returns warnings", putWarnings},
		{"a name alone can be explained", explainName},
		{"port entries get 400, or are kept and explained", portEntries},
		{"request entries get 400, or are kept and explained", requestEntries},
		{"presets get 400, or are kept and explained", presetEntries},
	}
}

func logAndSuggestion(s *session) {
	path := s.create(inNetwork(someLists)) + "/network"
	log := s.do(http.MethodGet, path+"/log", "")
	if log.is(http.StatusNotImplemented) {
		s.expect(s.do(http.MethodGet, path+"/suggestion", ""), http.StatusNotImplemented)
		return
	}
	s.expectFields(s.expect(s.optionalRoute(log), http.StatusOK), "entries", "dropped")
	for _, row := range log.list("entries") {
		s.expectRow(row)
	}
	for _, outcome := range []string{"allowed", "denied", "failed"} {
		for _, row := range s.get(path + "/log?outcome=" + outcome).list("entries") {
			s.expectAt(row, quoted(outcome), "outcome")
		}
	}
	s.expectFields(s.get(path+"/suggestion"), "allowOut", "denied", "incomplete")
}

func followLog(s *session) {
	path := s.create()
	kill := func() { s.do(http.MethodDelete, path, "") }
	a := s.send(request{method: http.MethodGet, path: path + "/network/log?follow=true", onHeader: kill})
	s.expect(s.optionalRoute(a), http.StatusOK)
	if !strings.HasPrefix(a.header.Get("Content-Type"), "text/event-stream") {
		s.unsupported("follow is ignored")
	}
	for line := range strings.Lines(a.body) {
		if data, isRow := strings.CutPrefix(line, "data:"); isRow {
			s.expectRow(response{request: a.request, body: data})
		}
	}
}

func (s *session) expectRow(row response) {
	s.expectFields(row, "protocol", "outcome", "reason", "count", "firstSeen", "lastSeen")
}

// expectPrivateLog requires that another owner's key gets nothing from these routes.
func (s *session) expectPrivateLog(path, key string) {
	for _, r := range []request{
		{method: http.MethodGet, path: path + "/network/log", key: key},
		{method: http.MethodGet, path: path + "/network/log?follow=true", key: key, onHeader: func() { s.do(http.MethodDelete, path, "") }},
		{method: http.MethodGet, path: path + "/network/suggestion", key: key},
		{method: http.MethodPatch, path: path + "/network", key: key, body: `{"add":{"denyOut":["192.0.2.1"]}}`},
		{method: http.MethodPost, path: path + "/network/preview", key: key, body: "{}"},
	} {
		if a := s.send(r); a.status/100 == 2 {
			s.expect(a, http.StatusNotFound)
		}
	}
}

// allowsOne restricts nothing, because it denies nothing.
const allowsOne = `"allowOut":["203.0.113.7"],"denyOut":[]`

func preview(s *session) {
	path := s.create(inNetwork(someLists))
	a := s.expect(s.optionalRoute(s.do(http.MethodPost, path+"/network/preview", object(allowsOne))), http.StatusOK)
	s.expectFields(a, "newlyDenied", "newlyAllowed")
	s.expectWarning(a, "warnings")
	s.expect(s.do(http.MethodPost, path+"/network/preview", `{"denyOut":["example.com"]}`), http.StatusBadRequest)
	s.expectNetwork(s.get(path), someLists)
}

func previewInEachState(s *session) {
	path := s.create()
	compare := func(header http.Header) {
		previewed := s.optionalRoute(s.send(request{method: http.MethodPost, path: path + "/network/preview", body: object(someLists), header: header}))
		if put := s.send(request{method: http.MethodPut, path: path + "/network", body: object(someLists), header: header}); put.status/100 != 2 && previewed.status/100 == 2 {
			s.expect(previewed, put.status)
		}
	}
	compare(http.Header{"If-Match": {`"stale"`}})
	s.pause(path)
	compare(nil)
}

// createWarnings is apart from putWarnings, because a host with its own create may
// get only the latter, from e2bhttp.NetworkHandler.
func createWarnings(s *session) {
	created := s.send(s.createRequest(inNetwork(allowsOne)))
	if s.pathOf(created); created.at("networkWarnings") == "" {
		s.unsupported("the response has no networkWarnings")
	}
	s.expectWarning(created, "networkWarnings")
}

func putWarnings(s *session) {
	put := s.put(s.create(), object(allowsOne))
	switch header := strings.Join(put.header.Values("Network-Warning"), ","); {
	case header == "":
		s.unsupported("the response has no Network-Warning")
	case !strings.Contains(header, "no_effect allowOut"):
		s.fail(`%s: Network-Warning is %q, want "no_effect allowOut"`, put, header)
	}
}

func (s *session) expectWarning(a response, name string) {
	if !slices.ContainsFunc(a.list(name), func(warning response) bool { return warning.text("code") == "no_effect" }) {
		s.fail("%s: %s lacks no_effect, though allowOut is set and nothing is denied", a, name)
	}
}

func explainName(s *session) {
	path := s.createOptional(inNetwork(nameLists))
	const listed = `"host":"api.example.com","port":443`
	s.optionalFeature(s.explain(path, listed))
	s.expectVerdicts(path, listed, `"host":"www.example.com","port":443`, listed+`,"protocol":"udp"`)
}

func portEntries(s *session) {
	const address = `"ip":"203.0.113.7",`
	s.expectEntries(
		entryCase{"203.0.113.7:8000-8100", address + `"port":8100`, []string{address + `"port":8101`, address + `"port":8100,"protocol":"udp"`}},
		entryCase{"203.0.113.7:123/udp", address + `"port":123,"protocol":"udp"`, []string{address + `"port":123`}},
		entryCase{"example.com:443", address + `"host":"example.com","port":443`, []string{address + `"host":"example.com","port":80`}},
		entryCase{"db.example.com:5432", address + `"host":"db.example.com","port":5432`, []string{address + `"host":"db.example.com","port":443`}},
	)
}

func requestEntries(s *session) {
	const server = `"host":"api.example.com","port":443,`
	s.expectEntries(entryCase{"GET,HEAD https://api.example.com/v1/*", server + `"method":"GET","path":"/v1/items"`, []string{
		server + `"method":"POST","path":"/v1/items"`, server + `"method":"GET","path":"/v2/items"`, server + `"method":"GET","path":"/v1/../admin"`,
	}})
}

// presetEntries only asks about pypi.org. Explain makes no lookup or connection.
func presetEntries(s *session) {
	s.expectEntries(entryCase{"@pypi", `"host":"pypi.org","port":443`, []string{`"host":"www.example.com","port":443`}})
}

// entryCase is an entry of allowOut, with the members of explain requests.
type entryCase struct {
	entry, allowed string
	denied         []string
}

func (s *session) expectEntries(cases ...entryCase) {
	path := s.create(inNetwork(someLists))
	stored := someLists
	for _, c := range cases {
		lists := `"allowOut":[` + quoted(c.entry) + "]," + denyAll
		a := s.put(path, object(lists))
		if a.status/100 != 2 {
			s.expect(a, http.StatusBadRequest)
			s.expectNetwork(s.get(path), stored)
			continue
		}
		stored = lists
		s.expectNetwork(s.get(path), lists)
		s.expectVerdicts(path, c.allowed, c.denied...)
	}
}

func (s *session) explain(path, members string) response {
	return s.optionalRoute(s.do(http.MethodPost, path+"/network/explain", object(members)))
}

func (s *session) expectVerdicts(path, allowed string, denied ...string) {
	s.expectAt(s.expect(s.explain(path, allowed), http.StatusOK), "true", "allowed")
	for _, members := range denied {
		s.expectAt(s.expect(s.explain(path, members), http.StatusOK), "false", "allowed")
	}
}

// list returns the elements of a field that is an array.
func (a response) list(name string) []response {
	a.body = a.at(name)
	return a.items()
}
