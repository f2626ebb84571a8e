package jsonscan

import (
	"strings"
	"time"
)

// zoneSigns removes a space before a zone's sign. A "+" in a query arrives as a
// space if nobody encoded it.
var zoneSigns = strings.NewReplacer(" -", "-", " +", "+", "  ", "+", " ", "+")

// ParseTime reads a time in a request: RFC 3339, and the zones that strftime and PostgreSQL write.
func ParseTime(text string) (time.Time, bool) {
	text = strings.ToUpper(strings.TrimSpace(text))
	if date, clock, found := strings.Cut(text, " "); found && len(date) == len(time.DateOnly) {
		text = date + "T" + clock
	}
	for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
		if at, err := time.Parse("2006-01-02T15:04:05"+zone, zoneSigns.Replace(text)); err == nil {
			return at, true
		}
	}
	return time.Time{}, false
}
