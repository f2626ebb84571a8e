package e2bhttptest

import (
	"net/http"
	"net/url"
	"time"
)

func keyChecks() []check {
	return []check{
		{"PATCH renames an API key", renameKey},
		{"an API key's lastUsed appears after a use", keyLastUsed},
	}
}

func restrictedKeyChecks() []check {
	return []check{
		{"a key with the sandboxes scope gets 403 on keys and secrets", scopedKey},
		{"an expired key gets 401", expiredKey},
		{"a key cannot create one that expires later", inheritedExpiry},
	}
}

func keyPath(key response) string { return "/api-keys/" + url.PathEscape(key.text("id")) }

// listed returns a key as GET /api-keys shows it.
func (s *session) listed(key response) response {
	for _, item := range s.expect(s.optionalRoute(s.do(http.MethodGet, "/api-keys", "")), http.StatusOK).items() {
		if item.text("id") == key.text("id") {
			return item
		}
	}
	s.fail("GET /api-keys: the list lacks the new key")
	return response{}
}

// use makes a request that gets 404 if the key works.
func (s *session) use(key response) response {
	return s.send(request{method: http.MethodGet, path: sandboxPath(randomName()), key: key.text("key")})
}

func (s *session) tryRestrictedKey(field, value string) response {
	return s.do(http.MethodPost, "/api-keys", object(`"name":"e2bhttptest"`, quoted(field)+":"+quoted(value)))
}

// expectRestrictedKey ends the check if the server has rejected the restriction, or
// shows by its response that it does not know it.
func (s *session) expectRestrictedKey(key response) response {
	if s.optionalRoute(key).is(http.StatusUnauthorized) {
		s.unsupported("an API key may not create keys")
	}
	s.expectFields(s.expect(s.optionalFeature(key), http.StatusCreated), "id", "key")
	if isEmpty(key.at("scope")) && isEmpty(key.at("expiresAt")) {
		s.unsupported("the field is ignored")
	}
	return key
}

func renameKey(s *session) {
	key := s.createKey()
	s.expect(s.optionalRoute(s.do(http.MethodPatch, keyPath(key), `{"name":"e2bhttptest renamed"}`)), http.StatusOK)
	s.expectAt(s.listed(key), `"e2bhttptest renamed"`, "name")
	s.expect(s.use(key), http.StatusNotFound)
}

func keyLastUsed(s *session) {
	key := s.createKey()
	s.expectAt(s.listed(key), "", "lastUsed")
	s.expect(s.use(key), http.StatusNotFound)
	used := s.listed(key)
	if isEmpty(used.at("lastUsed")) {
		s.unsupported("the list has no lastUsed directly after a use")
	}
	if s.timeAt(used, "lastUsed").Before(s.timeAt(used, "createdAt").Add(-time.Minute)) { // the replicas' clocks may differ
		s.fail("%s: lastUsed is before createdAt", used)
	}
}

func scopedKey(s *session) {
	key := s.expectRestrictedKey(s.tryRestrictedKey("scope", "sandboxes"))
	s.expect(s.use(key), http.StatusNotFound)
	for _, r := range []request{
		{method: http.MethodGet, path: "/api-keys"},
		{method: http.MethodPost, path: "/api-keys", body: `{"name":"e2bhttptest"}`},
		{method: http.MethodDelete, path: keyPath(key)},
	} {
		r.key = key.text("key")
		s.expect(s.send(r), http.StatusForbidden)
	}
	if a := s.send(request{method: http.MethodGet, path: "/secrets", key: key.text("key")}); !a.is(http.StatusUnauthorized, http.StatusNotFound, http.StatusNotImplemented) {
		s.expect(a, http.StatusForbidden)
	}
}

// expiredKey takes the time from the server, whose clock may differ from ours.
func expiredKey(s *session) {
	const short, long, grace = 20 * time.Millisecond, 3 * time.Second, 2 * time.Second
	create := func(lifetime time.Duration) response {
		return s.tryRestrictedKey("expiresAt", s.timeAt(s.createKey(), "createdAt").Add(lifetime).Format(time.RFC3339Nano))
	}
	lifetime, key := short, create(short)
	if key.is(http.StatusBadRequest) { // the time had passed when the request arrived
		lifetime, key = long, create(long)
	}
	s.expectRestrictedKey(key)
	s.wait(lifetime)
	if !s.use(key).is(http.StatusUnauthorized) {
		s.wait(grace)
		s.expect(s.use(key), http.StatusUnauthorized)
	}
}

func (s *session) wait(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
	}
}

func inheritedExpiry(s *session) {
	expiry := s.timeAt(s.createKey(), "createdAt").Add(10 * time.Minute)
	parent := s.expectRestrictedKey(s.tryRestrictedKey("expiresAt", expiry.Format(time.RFC3339)))
	later := `"expiresAt":` + quoted(expiry.Add(time.Hour).Format(time.RFC3339))
	for _, body := range []string{`{"name":"e2bhttptest"}`, object(`"name":"e2bhttptest"`, later)} {
		child := s.send(request{method: http.MethodPost, path: "/api-keys", body: body, key: parent.text("key")})
		if child.is(http.StatusBadRequest, http.StatusForbidden) {
			continue
		}
		if s.expect(child, http.StatusCreated); isEmpty(child.at("expiresAt")) || s.timeAt(child, "expiresAt").After(expiry) {
			s.fail("%s: the new key outlives the key that created it", child)
		}
	}
}
