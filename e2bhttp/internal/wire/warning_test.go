package wire

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

func FuzzWarningHeader(f *testing.F) {
	for _, field := range []string{"", "allowOut[2]", `rules["bü, %41"]`, "a\r\nSet-Cookie: b", strings.Repeat("é", 200)} {
		f.Add(field)
	}
	f.Fuzz(func(t *testing.T, field string) {
		ParseWarnings(http.Header{WarningHeader: {field}})

		value := FormatWarning(network.Problem{Code: network.CodeNoEffect, Field: field})
		require.Regexp(t, `^no_effect( [!-+\--~]{1,122})?$`, value)
		parsed := ParseWarnings(http.Header{WarningHeader: {value + ", " + value, value}})
		require.Len(t, parsed, 3)
		require.Equal(t, network.CodeNoEffect, parsed[1].Code)
		require.True(t, strings.HasPrefix(field, parsed[1].Field))
		require.GreaterOrEqual(t, len(parsed[1].Field), min(len(field), maxFieldBytes/3))
	})
}
