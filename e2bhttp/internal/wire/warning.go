package wire

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// WarningHeader carries one warning of an update, as "CODE FIELD".
const WarningHeader = "Network-Warning"

// maxFieldBytes is more than any field in ASCII takes.
const maxFieldBytes = 120

// FormatWarning returns a value of WarningHeader. A field can hold a tenant's rule
// key, so it is cut, and all but printable ASCII is percent-encoded. So are commas,
// because browsers and proxies use them to join repeated headers.
func FormatWarning(p network.Problem) string {
	var field strings.Builder
	for i := 0; i < len(p.Field) && field.Len() < maxFieldBytes; i++ {
		if b := p.Field[i]; b <= ' ' || b > '~' || b == ',' || b == '%' {
			fmt.Fprintf(&field, "%%%02X", b)
		} else {
			field.WriteByte(b)
		}
	}
	return strings.TrimSpace(string(p.Code) + " " + field.String())
}

// ParseWarnings returns the warnings in a response's header. They have no Message.
func ParseWarnings(header http.Header) (warnings []network.Problem) {
	for value := range strings.SplitSeq(strings.Join(header.Values(WarningHeader), ","), ",") {
		code, field, _ := strings.Cut(strings.TrimSpace(value), " ")
		if decoded, err := url.PathUnescape(field); err == nil {
			field = decoded
		}
		if code != "" {
			warnings = append(warnings, network.Problem{Field: field, Code: network.Code(code)})
		}
	}
	return warnings
}
