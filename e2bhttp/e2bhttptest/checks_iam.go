package e2bhttptest

import (
	"fmt"
	"net/http"
	"slices"
)

func iamChecks() []check {
	return []check{{"iam takes at most five tokens, of type JWT-SVID", validIAM}}
}

func validIAM(s *session) {
	token := func(name, audience, tokenType string) string {
		return fmt.Sprintf(`%q:{"audience":%q,"tokenType":%q}`, name, audience, tokenType)
	}
	iam := func(tokens ...string) string { return `"iam":{"tokens":` + object(tokens...) + "}" }
	var six []string
	for i := range 6 {
		six = append(six, token(fmt.Sprint("token", i), "api.example.com", "JWT-SVID"))
	}
	s.createOptional(iam(six[:5]...))
	var responses []response
	for _, invalid := range []string{
		iam(six...), iam(token("", "api.example.com", "JWT-SVID")), iam(token("a", "", "JWT-SVID")), iam(token("a", "api.example.com", "X509-SVID")),
	} {
		responses = append(responses, s.send(s.createRequest(invalid)))
		s.removeCreated(responses[len(responses)-1])
	}
	if !slices.ContainsFunc(responses, func(a response) bool { return !a.is(http.StatusCreated) }) {
		s.unsupported("the field is ignored")
	}
	for _, a := range responses {
		s.expect(a, http.StatusBadRequest)
	}
}

// removeCreated kills the sandbox of a response at once, so that few run at a time.
func (s *session) removeCreated(a response) {
	if id := a.text("sandboxID"); id != "" {
		s.do(http.MethodDelete, sandboxPath(id), "")
	}
}
