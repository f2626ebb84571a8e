package e2bhttp_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network/connlog"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomUpdate is often invalid, or above the ceiling.
func randomUpdate(random *rand.Rand) (method, body string) {
	entry := func() string {
		return pick(random, `"pypi.org"`, `"a.example"`, `"*.example"`, `"@pypi"`, `"203.0.113.7"`, `"10.0.0.1"`, `"other.org"`, `"a.example for 1m"`, `"a..b"`)
	}
	if random.IntN(3) == 0 {
		return "PATCH", fmt.Sprintf(`{%q:{%q:[%s]}}`, pick(random, "add", "remove"), pick(random, "allowOut", "allowOut", "denyOut"), entry())
	}
	var members []string
	for _, member := range []string{
		pick(random, "", `"allowOut":[`+entry()+"]", `"allowOut":[`+entry()+","+entry()+"]"),
		pick(random, "", `"denyOut":["0.0.0.0/0"]`, `"denyOut":["0.0.0.0/0"]`, `"denyOut":[]`),
		pick(random, "", "", `"allow_internet_access":false`, `"allow_internet_access":true`),
		pick(random, "", "", "", "", "", someRules, someRules, `"allowPublicTraffic":false`),
	} {
		if member != "" {
			members = append(members, member)
		}
	}
	return "PUT", "{" + strings.Join(members, ",") + "}"
}

func TestAPreviewAlwaysAgreesWithTheUpdate(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random, ceiling := rand.New(rand.NewPCG(seed, 1)), []string{"*"}
			edits := []func(*setup){withExpiry}
			if seed%4 > 0 {
				edits = append(edits, withCeiling(&ceiling, nil))
			}
			api := newAPI(t, edits...)
			path := api.create("")
			for range 100 {
				switch random.IntN(16) {
				case 0:
					api.send("POST "+path+"/pause", "")
				case 1, 2, 3:
					api.send("POST /v2"+path+"/connect", `{"timeout":3600}`)
				case 4, 5:
					ceiling = pick(random, nil, []string{"*", "203.0.113.0/24"}, []string{"*.example", "@pypi"}, []string{"a.example"})
				case 6:
					time.Sleep(time.Minute)
				}
				method, body := randomUpdate(random)
				headers := pick(random, nil, nil, nil, []string{"If-Match", `"0"`}, []string{"If-Match", api.send("GET "+path, "").Header().Get("Etag")})
				outcomes[api.compareWithPreview(path, method, body, headers)]++
			}
		})
	}
	for _, outcome := range []string{"accepted", "warned", "invalid_request", "above_ceiling", "sandbox_not_running", "still_allowed", "stale", "unavailable"} {
		assert.Greater(t, outcomes[outcome], 5, outcome)
	}
}

func (c client) compareWithPreview(path, method, body string, headers []string) (outcome string) {
	before := c.records()
	preview := c.send("POST "+path+"/network/preview", body, headers...)
	require.Equal(c.t, before, c.records(), "the preview of %s wrote", body)
	update := c.send(method+" "+path+"/network", body, headers...)
	if update.Code != 204 {
		require.Equal(c.t, update.failure(), preview.want(update.Code).failure(), body)
		return update.failure().Code
	}
	var warnings []string
	for _, warning := range decoded[connlog.Changes](preview.want(200)).Warnings {
		warnings = append(warnings, wire.FormatWarning(warning))
	}
	require.Equal(c.t, update.Header().Values("Network-Warning"), warnings, body)
	if warnings != nil {
		return "warned"
	}
	return "accepted"
}

func TestALockDownIsPreviewedWhileTheCeilingCannotBeRead(t *testing.T) {
	ceiling := []string{"pypi.org"}
	api := newAPI(t, withCeiling(&ceiling, nil))
	path := api.create("")
	ceiling = nil
	assert.Equal(t, "accepted", api.compareWithPreview(path, "PUT", lockDown, nil))
}
