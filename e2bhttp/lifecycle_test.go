package e2bhttp_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestRefreshOnlyExtendsTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newAPI(t)
		for body, want := range map[string]time.Duration{
			``: 15 * time.Second, `{}`: 15 * time.Second, `{"duration":0}`: 15 * time.Second, `{"duration":3600}`: time.Hour,
		} {
			path := api.create(`{"templateID":"base","timeout":5}`)
			for _, body := range []string{body, `{"duration":1}`} {
				api.send("POST "+path+"/refreshes", body).want(204)
				endAt := decoded[struct{ EndAt time.Time }](api.send("GET "+path, "")).EndAt
				assert.Equal(t, want, time.Until(endAt), body)
			}
		}

		path := api.create("")
		for _, body := range []string{`{"duration":3601}`, `{"duration":-1}`, `{"duration":"60"}`} {
			assert.Regexp(t, `^duration: .*3600`, api.send("POST "+path+"/refreshes", body).want(400).failure().Message)
		}
		api.newKey("other").send("POST "+path+"/refreshes", "").want(404)
		api.send("POST "+path+"/pause", "").want(204)
		api.send("POST "+path+"/refreshes", "").want(409)
	})
}

func TestPauseModeIsShownOnlyAfterThePauseHasFinished(t *testing.T) {
	api := newAPI(t, func(s *setup) { s.sandboxes.SupportsDiskOnly = true })
	path := api.create("")
	mode := func() string { return api.send("GET "+path, "").want(200).text("pauseMode") }
	api.during(sandboxtest.CallPause, func() error {
		assert.Empty(t, mode(), "while pausing")
		return nil
	})
	for _, c := range []struct{ body, want string }{{`{"memory":false}`, "filesystem"}, {`{}`, "full"}} {
		assert.Empty(t, mode(), "while running")
		api.send("POST "+path+"/pause", c.body).want(204)
		assert.Equal(t, c.want, mode())
		api.send("POST /v2"+path+"/connect", "").want(201)
	}
}
