package netnstest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"path"
	"testing"

	"github.com/stretchr/testify/require"
)

// NPMRegistry returns a read-only npm registry, to be served over HTTPS. Each
// package has the version 1.0.0 and exports its own name. A name may have a
// scope, as in "@acme/tool", which npm requests as "/@acme%2ftool".
func NPMRegistry(t testing.TB, packages ...string) http.Handler {
	t.Helper()
	registry := http.NewServeMux()
	for _, name := range packages {
		tarball := npmTarball(t, name)
		tarballPath := fmt.Sprintf("/%s/-/%s-1.0.0.tgz", name, path.Base(name))
		digest := sha512.Sum512(tarball)
		registry.HandleFunc("GET "+tarballPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball) })
		registry.HandleFunc("GET /"+name, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"name":%[1]q,"dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":`+
				`{"name":%[1]q,"version":"1.0.0","dist":{"tarball":%[2]q,"integrity":"sha512-%[3]s"}}}}`,
				name, "https://"+r.Host+tarballPath, base64.StdEncoding.EncodeToString(digest[:]))
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.Clone(r.Context())
		r.URL.RawPath = "" // so that an escaped slash matches a plain one
		registry.ServeHTTP(w, r)
	})
}

func npmTarball(t testing.TB, name string) []byte {
	var tarball bytes.Buffer
	compressed := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(compressed)
	for file, text := range map[string]string{
		"package.json": fmt.Sprintf(`{"name":%q,"version":"1.0.0"}`, name),
		"index.js":     fmt.Sprintf("module.exports = %q\n", name),
	} {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: "package/" + file, Mode: 0o644, Size: int64(len(text))}))
		_, err := archive.Write([]byte(text))
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(archive.Close(), compressed.Close()))
	return tarball.Bytes()
}
