package e2bhttptest

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
)

func sandboxChecks() []check {
	return []check{
		{"create returns 201 with the fields that the SDKs need", createResponse}, // first, because all other checks need a sandbox
		{"GET has the fields that the SDKs need, and no null network", getResponse},
		{"a body may be chunked", chunkedBody},
		{"a bad key gets 401", badKey},
		{"a missing sandbox gets 404", missingSandbox},
		{"another owner's sandbox gets 404", foreignSandbox},
		{"errors are JSON with code and message", errorBodies},
		{"kill removes the sandbox", kill},
		{"timeout can shorten a sandbox's lifetime", shortenTimeout},
		{"pause returns 204 then 409, and connect 201 then 200", pauseAndConnect},
		{"list filters by metadata", listFilter},
		{"list pages with X-Next-Token, newest first", listPages},
		{"X-Total-Running counts all pages", totalRunning},
		{"a refresh only extends the timeout", refreshOnlyExtends},
		{"pauseMode appears after a pause", pauseMode},
		{"an API key has E2B's form, and is shown once", keyForm},
	}
}

func createResponse(s *session) {
	created := s.expect(s.send(s.createRequest()), http.StatusCreated)
	s.expectFields(created, "sandboxID", "templateID", "clientID", "envdVersion")
}

func getResponse(s *session) {
	for _, members := range [][]string{nil, {inNetwork(`"denyOut":["203.0.113.0/24"]`)}} {
		a := s.get(s.create(members...))
		s.expectFields(a, "sandboxID", "templateID", "clientID", "envdVersion", "cpuCount", "memoryMB", "diskSizeMB")
		s.expectAt(a, `"running"`, "state")
		s.timeAt(a, "startedAt")
		s.timeAt(a, "endAt")
		for _, name := range []string{"", "allowOut", "denyOut", "rules", "maskRequestHost", "allowPublicTraffic"} {
			if path := strings.Fields("network " + name); a.at(path...) == "null" {
				s.fail("%s: %s is null, which crashes the Python SDK; omit it", a, strings.Join(path, "."))
			}
		}
	}
}

func (s *session) timeAt(a response, name string) time.Time {
	at, err := time.Parse(time.RFC3339, a.text(name))
	if err != nil {
		s.fail("%s: %s is not an RFC 3339 time", a, name)
	}
	return at
}

func chunkedBody(s *session) {
	create := s.createRequest(inNetwork(someLists))
	create.chunked = true
	path := s.pathOf(s.send(create))
	s.expectNetwork(s.get(path), someLists)
	if a := s.send(request{method: http.MethodPut, path: path + "/network", body: object(otherLists), chunked: true}); a.status/100 != 2 {
		s.expect(a, http.StatusNoContent)
	}
	if a := s.get(path); !strings.Contains(a.at("network", "denyOut"), "192.0.2.0/24") {
		s.fail("%s: the chunked PUT was not stored", a)
	}
}

// expectEach sends a GET, a PUT and a DELETE for one sandbox.
func (s *session) expectEach(path, key string, status int) {
	for _, r := range []request{
		{method: http.MethodGet, path: path}, {method: http.MethodPut, path: path + "/network", body: "{}"}, {method: http.MethodDelete, path: path},
	} {
		r.key = key
		s.expect(s.send(r), status)
	}
}

func badKey(s *session) { s.expectEach(s.create(), apikey.NewToken(), http.StatusUnauthorized) }

func missingSandbox(s *session) { s.expectEach(sandboxPath(randomName()), "", http.StatusNotFound) }

func foreignSandbox(s *session) {
	key, surelyForeign := s.foreignKey()
	path := s.create(inNetwork(someLists))
	if !surelyForeign && s.send(request{method: http.MethodGet, path: path, key: key}).is(http.StatusOK) {
		s.unsupported("a new key may be of the same team; give another owner's key")
	}
	s.expectPrivateLog(path, key)
	s.expectEach(path, key, http.StatusNotFound)
	s.expectNetwork(s.get(path), someLists)
	if a := s.send(request{method: http.MethodGet, path: "/v2/sandboxes", key: key}); strings.Contains(a.body, s.runID) {
		s.fail("%s: the list shows another owner's sandbox", a)
	}
}

// foreignKey returns another key. sure is false if that key may belong to the same team.
func (s *session) foreignKey() (key string, sure bool) {
	if s.otherKey != "" {
		return s.otherKey, true
	}
	team := "e2bhttptest-" + s.runID
	a := s.do(http.MethodPost, "/api-keys", object(`"name":"e2bhttptest"`, `"teamName":`+quoted(team)))
	if a.text("key") == "" {
		a = s.do(http.MethodPost, "/api-keys", `{"name":"e2bhttptest"}`)
	}
	if a.text("key") == "" {
		s.unsupported("no key can be created; give another owner's key")
	}
	return a.text("key"), a.text("teamName") == team
}

func errorBodies(s *session) {
	missing := sandboxPath(randomName())
	for _, r := range []request{
		{method: http.MethodGet, path: missing},
		{method: http.MethodGet, path: missing, key: apikey.NewToken()},
		{method: http.MethodPut, path: missing + "/network", body: "{}"},
		{method: http.MethodPut, path: s.create() + "/network", body: `{"denyOut":["example.com"]}`},
	} {
		if a := s.send(r); a.status >= http.StatusBadRequest { // other checks test the status
			s.expectAt(a, strconv.Itoa(a.status), "code")
			s.expectFields(a, "message")
		}
	}
}

func kill(s *session) {
	path := s.create()
	s.expect(s.do(http.MethodDelete, path, ""), http.StatusNoContent)
	s.expect(s.do(http.MethodGet, path, ""), http.StatusNotFound)
}

func shortenTimeout(s *session) {
	path := s.create()
	before := s.timeAt(s.get(path), "endAt")
	s.expect(s.optionalRoute(s.do(http.MethodPost, path+"/timeout", fmt.Sprintf(`{"timeout":%d}`, timeoutSeconds/3))), http.StatusNoContent)
	if a := s.get(path); !s.timeAt(a, "endAt").Before(before) {
		s.fail("%s: endAt is no earlier than before", a)
	}
}

func pauseAndConnect(s *session) {
	path := s.create()
	s.pause(path)
	s.expectAt(s.get(path), `"paused"`, "state")
	s.expect(s.do(http.MethodPost, path+"/pause", "{}"), http.StatusConflict)
	s.expectFields(s.expect(s.connect(path), http.StatusCreated), "sandboxID", "templateID", "clientID", "envdVersion")
	s.expectAt(s.get(path), `"running"`, "state")
	s.expect(s.connect(path), http.StatusOK)
}

// createTagged adds a key that needs encoding to a sandbox's metadata.
func (s *session) createTagged(value string) string {
	r := s.createRequest()
	r.body = strings.Replace(r.body, `"metadata":{`, fmt.Sprintf(`"metadata":{%q:%q,`, escapedKey, value), 1)
	return s.pathOf(s.send(r))
}

func listed(a response) (paths []string) {
	for _, item := range a.items() {
		paths = append(paths, sandboxPath(item.text("sandboxID")))
	}
	return paths
}

func listFilter(s *session) {
	value := escapedValue + s.runID
	wanted := s.createTagged(value)
	s.createTagged("another")
	a := s.list(metadataFilter(escapedKey, value))
	if !slices.Equal(listed(a), []string{wanted}) {
		s.fail("%s: want only %s", a, wanted)
	}
	s.expectFields(a.items()[0], "templateID", "clientID", "envdVersion", "state", "startedAt", "endAt", "cpuCount", "memoryMB", "diskSizeMB")
}

func listPages(s *session) {
	want := []string{s.create(), s.create(), s.create()}
	query := "limit=2&" + metadataFilter(runIDKey, s.runID)
	first := s.list(query)
	next := first.header.Get("X-Next-Token")
	if len(first.items()) != 2 || next == "" {
		s.fail("%s: want 2 of the 3 sandboxes, and an X-Next-Token", first)
	}
	second := s.list(query + "&nextToken=" + url.QueryEscape(next))
	// Sandboxes that started together may come in either order.
	got, items := slices.Concat(listed(first), listed(second)), slices.Concat(first.items(), second.items())
	newestFirst := slices.IsSortedFunc(items, func(a, b response) int { return s.timeAt(b, "startedAt").Compare(s.timeAt(a, "startedAt")) })
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) || !newestFirst || second.header.Get("X-Next-Token") != "" {
		s.fail("%s: want each sandbox once, newest first, and no X-Next-Token on the last page", second)
	}
}

func keyForm(s *session) {
	created := s.createKey()
	s.expectFields(created, "name", "mask", "createdAt")
	key, id := created.text("key"), created.text("id")
	if digits, ok := strings.CutPrefix(key, "e2b_"); !ok || digits == "" || strings.Trim(digits, "0123456789abcdef") != "" {
		s.fail("%s: the key is not e2b_ and lower-case hex digits, so some SDKs reject it", created)
	}
	if a := s.get("/api-keys"); strings.Contains(a.body, key) || !strings.Contains(a.body, id) {
		s.fail("%s: want the key's id in the list, and not the key", a)
	}
	s.expect(s.do(http.MethodDelete, "/api-keys/"+url.PathEscape(id), ""), http.StatusNoContent)
}
