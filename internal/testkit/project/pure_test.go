package project

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/docs"
)

// purePackages do no I/O and read no clock.
var purePackages = strings.Fields(`bytes cmp crypto/hmac crypto/sha256 crypto/subtle encoding/base64 encoding/binary encoding/hex encoding/json errors
	iter maps math math/bits net/netip net/url reflect regexp slices sort strconv strings sync unicode unicode/utf16 unicode/utf8 unique unsafe
	go4.org/netipx golang.org/x/net/http/httpguts golang.org/x/net/idna golang.org/x/net/publicsuffix ` + module + `internal/jsonscan ` + module + `network/internal/override ` + module + `internal/quote ` + module + `internal/parsecount`)

// pureNames are all that the model may use of the packages that can do I/O.
var pureNames = map[string]string{
	"context":       "Context WithValue",
	"crypto/x509":   "NewCertPool",
	"fmt":           "Errorf Sprint Sprintf State",
	"io":            "EOF ErrUnexpectedEOF WriteString",
	"log/slog":      "Any Attr Bool Group GroupValue String StringValue Value",
	"net":           "IPMask JoinHostPort ParseIP SplitHostPort",
	"net/textproto": "CanonicalMIMEHeaderKey",
	"runtime":       "Callers FuncForPC",
	"time":          "DateOnly Duration Parse ParseDuration RFC3339 RFC3339Nano Second Time UnixMilli",
}

func TestTheModelUsesNoIOClockOrGoroutine(t *testing.T) {
	for _, name := range files(t, `^(network|internal/jsonscan|network/internal/override|internal/quote)/\w+\.go$`) {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, docs.Read(t, name), 0)
		require.NoError(t, err)
		restricted := map[string][]string{}
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			if names, ok := pureNames[imported]; ok && spec.Name == nil {
				restricted[path.Base(imported)] = strings.Fields(names)
			} else {
				assert.True(t, slices.Contains(purePackages, imported), "%s imports %s", name, imported)
			}
		}
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.GoStmt:
				t.Errorf("%s starts a goroutine", name)
			case *ast.SelectorExpr:
				if pkg, ok := node.X.(*ast.Ident); ok && restricted[pkg.Name] != nil {
					assert.True(t, slices.Contains(restricted[pkg.Name], node.Sel.Name), "%s uses %s.%s", name, pkg.Name, node.Sel.Name)
				}
			}
		}
	}
}
