package view

import (
	"crypto/sha1"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
)

// javaStores returns the trust store of each Java that it finds, with ca added. Java
// reads no variable for this, other than one that makes it print a notice.
func javaStores(ca, systemPEM []byte) (files []confine.File) {
	home, _ := os.UserHomeDir()
	installs := []string{"/usr/lib/jvm/*", "/opt/java/*", home + "/.sdkman/candidates/java/*", home + "/.gradle/jdks/*", home + "/.jdks/*"}
	if dir := os.Getenv("JAVA_HOME"); dir != "" {
		installs = append(installs, dir)
	}
	if java, err := exec.LookPath("java"); err == nil {
		for _, path := range resolved([]string{java}) {
			installs = append(installs, filepath.Dir(filepath.Dir(path)))
		}
	}
	var patterns []string
	for _, dir := range installs {
		patterns = append(patterns, dir+"/lib/security/*cacerts", dir+"/jre/lib/security/*cacerts")
	}
	for _, path := range resolved(patterns) {
		store, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		roots := certificatesIn(store)
		if roots == nil { // the store is encrypted
			for block, rest := pem.Decode(systemPEM); block != nil; block, rest = pem.Decode(rest) {
				roots = append(roots, block.Bytes)
			}
		}
		files = append(files, confine.File{Path: path, Content: keystore(append(roots, ca)), Mode: 0o644})
	}
	return files
}

// certificatesIn finds the certificates of a JKS or PKCS #12 store, which both hold them as DER.
func certificatesIn(store []byte) (certificates [][]byte) {
	const header = 4 // of a sequence with a length of two bytes
	for ; len(store) > 2*header; store = store[1:] {
		size := header + int(binary.BigEndian.Uint16(store[2:]))
		if store[0] != 0x30 || store[1] != 0x82 || store[header] != 0x30 || size > len(store) {
			continue
		}
		if _, err := x509.ParseCertificate(store[:size]); err == nil {
			certificates, store = append(certificates, store[:size]), store[size-1:]
		}
	}
	return certificates
}

// keystore writes the JKS format, which every Java reads, with the usual password.
func keystore(certificates [][]byte) []byte {
	const magic, version, trustedEntry = 0xfeedfeed, 2, 2
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	text := func(s string) []byte { return append([]byte{0, byte(len(s))}, s...) }
	store := slices.Concat(number(magic), number(version), number(uint32(len(certificates))))
	for i, der := range certificates {
		noDate := make([]byte, 8)
		store = append(store, slices.Concat(number(trustedEntry), text(fmt.Sprint("root", i)), noDate, text("X.509"), number(uint32(len(der))), der)...)
	}
	var password []byte
	for _, c := range []byte("changeit") {
		password = append(password, 0, c)
	}
	digest := sha1.Sum(slices.Concat(password, []byte("Mighty Aphrodite"), store)) // the format fixes this phrase
	return append(store, digest[:]...)
}
