package e2bhttptest_test

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
)

func brokenKeys() []brokenServer {
	const createKey, listKeys, renameKey = `^POST /api-keys$`, `^GET /api-keys$`, `^PATCH /api-keys/`
	asAdmin := func(x *exchange) { x.Header.Set("X-Api-Key", exampletest.AdminKey) }
	return []brokenServer{
		{"returns 204 to a rename", status(renameKey, 200, 204), "PATCH renames"},
		{"forgets a rename", inRequest(renameKey, ` renamed`, ""), "PATCH renames"},
		{"sends lastUsed as Unix time", inResponse(listKeys, `"lastUsed":"[^"]*"`, `"lastUsed":1700000000`), "an API key's lastUsed"},
		{"sends the zero time for an unused key", inResponse(listKeys, `"mask"`, `"lastUsed":"0001-01-01T00:00:00Z","mask"`), "an API key's lastUsed"},
		{"only echoes a key's scope", onlyEchoes("scope"), "a key with the sandboxes scope"},
		{"lets a scoped key read secrets", after(`^GET /secrets$`, func(x *exchange) { x.status = http.StatusOK }), "a key with the sandboxes scope"},
		{"only echoes a key's expiry", onlyEchoes("expiresAt"), "an expired key"},
		{"lets a key outlive its creator", before(createKey, asAdmin), "a key cannot create one"},
		{"takes a token with no audience", inRequest(create, `"audience":""`, `"audience":"any"`), "iam takes"},
		{"takes any type of token", inRequest(create, `X509-SVID`, "JWT-SVID"), "iam takes"},
	}
}

// onlyEchoes shows a field of a new key in the response, but creates the key without it.
func onlyEchoes(name string) fault {
	field := regexp.MustCompile(`,"` + name + `":"[^"]*"`)
	return func(x *exchange) {
		echo := field.FindString(x.body)
		x.body = field.ReplaceAllString(x.body, "")
		x.forward()
		x.responseBody = strings.Replace(x.responseBody, `,"mask"`, echo+`,"mask"`, 1)
	}
}
