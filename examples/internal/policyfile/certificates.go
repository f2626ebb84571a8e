package policyfile

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

const maxCertificateBytes = 16 << 20

// pemBlock is more lenient than package pem, which silently skips a block that is
// indented, damaged, or joined to the one before it.
var pemBlock = regexp.MustCompile(`^([A-Z0-9 ]+)-----([^-]*)`)

// ReadCertificates reads a file of certificates, as PEM or DER. It ignores any key
// in the file. If only some certificates are damaged, it returns the others with the error.
func ReadCertificates(path string) ([]*x509.Certificate, error) {
	source, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	text, err := readText(source, maxCertificateBytes)
	if err != nil {
		return nil, err
	}
	certificates, err := parsePEM(text)
	if certificates == nil && err == nil {
		if certificates, _ = x509.ParseCertificates(text); certificates == nil {
			err = errors.New(describeOther(text))
		}
	}
	if err != nil {
		err = fmt.Errorf("%s %w", path, err)
	}
	return certificates, err
}

// AddRoots adds a file's certificates to *pool, where nil stands for the system's roots.
func AddRoots(pool **x509.CertPool, path string) error {
	certificates, err := ReadCertificates(path)
	if err != nil {
		return err
	}
	if *pool == nil {
		if *pool, err = x509.SystemCertPool(); err != nil {
			return err
		}
	}
	for _, certificate := range certificates {
		(*pool).AddCert(certificate)
	}
	return nil
}

func parsePEM(text []byte) (certificates []*x509.Certificate, firstErr error) {
	for i, rest := range strings.Split(string(text), "-----BEGIN ")[1:] {
		block := pemBlock.FindStringSubmatch(rest)
		if block == nil || block[1] != "CERTIFICATE" {
			continue
		}
		der, _ := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(block[2]), "")) // a part does not parse
		if certificate, err := x509.ParseCertificate(der); err == nil {
			certificates = append(certificates, certificate)
		} else if firstErr == nil {
			firstErr = fmt.Errorf("has a certificate that cannot be read, in PEM block %d (%w); export it again", i+1, err)
		}
	}
	return certificates, firstErr
}

// describeOther names the format of a file with no certificate that we can read.
func describeOther(text []byte) string {
	const pkcs7Type = "\x2a\x86\x48\x86\xf7\x0d\x01\x07" // 1.2.840.113549.1.7
	start := text[:min(len(text), 32)]
	has := func(in []byte, part string) bool { return bytes.Contains(in, []byte(part)) }
	switch {
	case has(text, "BEGIN PKCS7"), has(start, pkcs7Type+"\x02"):
		return "is PKCS #7; convert it with openssl pkcs7 -print_certs"
	case has(start, pkcs7Type+"\x01"):
		return "is PKCS #12; convert it with openssl pkcs12 -nokeys"
	case has(text, "BEGIN TRUSTED CERTIFICATE"):
		return "is in OpenSSL's trusted format; convert it with openssl x509"
	case has(start, "\xfe\xed\xfe\xed"):
		return "is a Java keystore; convert it with keytool -list -rfc"
	case has(text, "PRIVATE KEY-----"):
		return "holds a private key and no certificate; give the certificate's file"
	case has(text, "-\x00-\x00-\x00"):
		return "is UTF-16 with no byte-order mark; save it as UTF-8"
	}
	return `holds no certificate; give a DER file, or one with "-----BEGIN CERTIFICATE-----"`
}
