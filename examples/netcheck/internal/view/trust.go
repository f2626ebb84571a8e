package view

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
)

// bundleVariables name a file of root certificates to tools that have their own.
var bundleVariables = []string{
	"SSL_CERT_FILE",       // OpenSSL, Go, Python, Ruby
	"CURL_CA_BUNDLE",      // curl
	"GIT_SSL_CAINFO",      // git
	"NODE_EXTRA_CA_CERTS", // Node.js
	"npm_config_cafile",   // npm, whose own setting would replace that one
	"REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT", "NIX_SSL_CERT_FILE",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS", "PERL_LWP_SSL_CA_FILE", "HEX_CACERTS_PATH",
}

// systemBundles are where Debian, Fedora, openSUSE, and Alpine and macOS keep their roots.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// rootsSetting finds a file of roots in the settings of npm, pip or git.
var rootsSetting = regexp.MustCompile(`(?im)^\s*(?:cafile|cert|sslCAInfo)\s*=\s*"?([~/][^"\r\n]*)`)

// rootFiles returns the files of roots that the user has chosen, each with what names it.
// The variables of a run replace all these choices, so its bundle must include them.
func rootFiles() (files [][2]string) {
	for _, name := range slices.Concat(bundleVariables, []string{"NPM_CONFIG_CAFILE"}) {
		files = append(files, [2]string{name, os.Getenv(name)})
	}
	home, _ := os.UserHomeDir()
	settings := []string{
		home + "/.npmrc", "/etc/npmrc", home + "/.gitconfig", home + "/.config/git/config", "/etc/gitconfig",
		home + "/.config/pip/pip.conf", home + "/.pip/pip.conf", "/etc/pip.conf",
	}
	if node, err := exec.LookPath("node"); err == nil {
		settings = append(settings, filepath.Join(node, "../../etc/npmrc"))
	}
	for _, path := range settings {
		text, _ := os.ReadFile(path)
		for _, match := range rootsSetting.FindAllStringSubmatch(string(text), -1) {
			file := strings.TrimSpace(match[1])
			if rest, ok := strings.CutPrefix(file, "~"); ok {
				file = home + rest
			}
			files = append(files, [2]string{path, file})
		}
	}
	return files
}

// UserRoots returns the DER certificates that the user's variables and settings name.
// Like most tools, it ignores a file that is missing.
func UserRoots() (roots [][]byte, problems []error) {
	seen := slices.Concat(systemBundles, []string{""})
	for _, file := range rootFiles() {
		source, path := file[0], file[1]
		if slices.Contains(seen, path) {
			continue
		}
		seen = append(seen, path)
		certificates, err := policyfile.ReadCertificates(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			problems = append(problems, fmt.Errorf("%s: %w", source, err))
		}
		for _, certificate := range certificates {
			roots = append(roots, certificate.Raw)
		}
	}
	return roots, problems
}

// Trust has programs trust a CA, besides the roots that they trusted before. It writes
// one file in dir, which the variables name.
func Trust(ca []byte, userRoots [][]byte, dir string) (env []string, files []confine.File, err error) {
	var system []byte
	for _, path := range resolved(systemBundles) {
		if text, err := os.ReadFile(path); err == nil {
			files = append(files, replace(path, string(encodePEM(ca))+string(text))...)
			system = text
		}
	}
	path, err := filepath.Abs(filepath.Join(dir, "roots.pem"))
	bundle := slices.Concat(encodePEM(ca), encodePEM(userRoots...), system)
	// Root's programs may read it as another user, as apt does.
	if err := errors.Join(err, os.WriteFile(path, bundle, 0o644), os.Chmod(path, 0o644), os.Chmod(dir, 0o755)); err != nil {
		return nil, nil, err
	}
	for _, name := range bundleVariables {
		env = append(env, name+"="+path)
	}
	return env, slices.Concat(files, javaStores(ca, system)), nil
}

func encodePEM(certificates ...[]byte) (text []byte) {
	for _, der := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return text
}

// resolved returns the files that match some patterns, once each and with no symbolic links.
func resolved(patterns []string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		for _, match := range matches {
			if path, err := filepath.EvalSymlinks(match); err == nil && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}
