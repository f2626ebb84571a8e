package e2bhttptest

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// secretValue is no real credential, so a transcript may show it.
const secretValue = "e2bhttptest-value"

func secretChecks() []check {
	return []check{
		{"a secret is created, updated and deleted, by ID or name", secretLifecycle},
		{"a secret's value is never shown", secretStaysHidden},
		{"a bad secret name gets 400, and a taken one 409", secretNames},
		{"secrets are listed in pages", secretPages},
	}
}

func secretPath(idOrName string) string { return "/secrets/" + url.PathEscape(idOrName) }

func (s *session) postSecret(name string, members ...string) response {
	return s.do(http.MethodPost, "/secrets", object(append([]string{`"name":` + quoted(name), `"value":` + quoted(secretValue)}, members...)...))
}

// createSecret ends the check if the server or the key has no secrets.
func (s *session) createSecret(name string, members ...string) response {
	created := s.optionalRoute(s.postSecret(name, members...))
	if created.is(http.StatusUnauthorized, http.StatusForbidden) || created.text("error_code") == "secret_limit_reached" {
		s.unsupported("this key may not create a secret: %s", created.text("message"))
	}
	s.expectFields(s.expect(created, http.StatusCreated), "secretID", "name", "currentVersion", "metadata", "createdAt", "updatedAt")
	return created
}

func newSecretName() string { return "e2bhttptest-" + randomName() }

func secretLifecycle(s *session) {
	name := newSecretName()
	created := s.createSecret(strings.ToUpper(name), `"metadata":{"a":"1"}`)
	id := created.text("secretID")
	if !strings.HasPrefix(id, "sec_") {
		s.fail("%s: secretID is %s, want one that starts with sec_", created, quoted(id))
	}
	s.expectAt(created, quoted(name), "name")
	s.expectAt(created, "1", "currentVersion")
	for i, idOrName := range []string{id, name} {
		metadata := fmt.Sprintf(`{"b%d":"2"}`, i)
		updated := s.do(http.MethodPost, secretPath(idOrName), object(`"value":"other"`, `"metadata":`+metadata))
		for _, r := range []response{s.expect(updated, http.StatusOK), s.get(secretPath(idOrName))} {
			s.expectAt(r, fmt.Sprint(i+2), "currentVersion")
			s.expectAt(r, metadata, "metadata")
		}
	}
	s.expect(s.do(http.MethodDelete, secretPath(name), ""), http.StatusNoContent)
	s.expect(s.do(http.MethodGet, secretPath(id), ""), http.StatusNotFound)
	s.expect(s.do(http.MethodDelete, secretPath(id), ""), http.StatusNotFound)
}

func secretStaysHidden(s *session) {
	created := s.createSecret(newSecretName())
	path := secretPath(created.text("secretID"))
	for _, r := range []response{created, s.do(http.MethodPost, path, object(`"value":`+quoted(secretValue))), s.get(path), s.get("/secrets")} {
		if strings.Contains(r.body, secretValue) {
			s.fail("%s: the response has the value", r)
		}
	}
}

func secretNames(s *session) {
	name := newSecretName()
	s.createSecret(name)
	s.expect(s.postSecret(strings.ToUpper(name)), http.StatusConflict)
	for _, bad := range []string{"", name + ".x", "sec_" + name, name + strings.Repeat("x", 129-len(name))} {
		s.expect(s.postSecret(bad), http.StatusBadRequest)
	}
}

func secretPages(s *session) {
	const maxPages = 1000 // the team may have other secrets
	want := []string{s.createSecret(newSecretName()).text("secretID"), s.createSecret(newSecretName()).text("secretID")}
	var listed []string
	for query := "limit=1"; len(listed) < maxPages; {
		page := s.get("/secrets?" + query)
		items := page.items()
		if len(items) != 1 || slices.Contains(listed, items[0].text("secretID")) {
			s.fail("%s: want one secret that no earlier page had", page)
		}
		listed = append(listed, items[0].text("secretID"))
		if slices.Contains(listed, want[0]) && slices.Contains(listed, want[1]) {
			return
		}
		next := page.header.Get("X-Next-Token")
		if next == "" {
			s.fail("%s: the list ends before it has shown both new secrets", page)
		}
		query = "limit=1&nextToken=" + url.QueryEscape(next)
	}
	s.unsupported("the team has more than %d secrets", maxPages)
}
