package e2bhttp

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
)

// ErrStale means that an If-Match header names an earlier version of the network.
// It is not a sandbox.ErrConflict, because retrying the same request cannot help.
var ErrStale = wire.ErrStale

// ETag returns the ETag header for a generation of a sandbox's network.
func ETag(generation int64) string { return `"` + strconv.FormatInt(generation, 10) + `"` }

// CheckIfMatch returns ErrStale if r has an If-Match header that does not match
// generation. Call it on the record that you are about to replace, inside the
// read-modify-write.
func CheckIfMatch(r *http.Request, generation int64) error {
	headers := r.Header.Values("If-Match")
	if len(headers) == 0 {
		return nil
	}
	current := strconv.FormatInt(generation, 10)
	for tag := range strings.SplitSeq(strings.Join(headers, ","), ",") {
		// A proxy that compresses makes a tag weak, and a shell removes its quotes.
		tag = strings.TrimSpace(tag)
		if tag == "*" || strings.Trim(strings.TrimPrefix(tag, "W/"), `"`) == current {
			return nil
		}
	}
	return ErrStale
}
