package egress_test

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
	"github.com/e2bnet/e2bnet/network/egress"
)

// door returns a loopback port whose connections enter the gateway as if the
// sandbox had made them to address.
func (w *world) door(address string) string {
	listener := listen(w.t)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer client.Close()
				if gateway, err := w.connect(box, address); err == nil {
					go func() {
						_, _ = io.Copy(gateway, client)
						_ = gateway.Close()
					}()
					_, _ = io.Copy(client, gateway)
				}
			}()
		}
	}()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}

func TestNodeReachesANameWithAFinalDot(t *testing.T) {
	const script = `
const [port, ca, name] = process.argv.slice(1);
const lookup = (_, options, done) => options.all ? done(null, [{address: '127.0.0.1', family: 4}]) : done(null, '127.0.0.1', 4);
const get = options => new Promise(done => require('https').get('https://' + name + '/',
  {port, ca, lookup, agent: false, headers: {host: name}, ...options},
  r => { const version = r.socket.getProtocol(); r.on('data', body => done(version + ' ' + body)); }).on('error', e => done(e.code)));
const getHTTP2 = () => new Promise(done => {
  const session = require('http2').connect('https://' + name + ':' + port, {ca, lookup, servername: name}).on('error', e => done(e.code));
  session.request({':authority': name}).on('data', body => { done('h2 ' + body); session.close(); }).on('error', e => done(e.code));
});
(async () => {
  for (const options of [{}, {minVersion: 'TLSv1.3'}, {ecdhCurve: 'P-384:X25519'}, {maxVersion: 'TLSv1.2'},
    {maxVersion: 'TLSv1.2', ciphers: 'ECDHE-RSA-AES128-GCM-SHA256'}]) console.log(await get(options));
  console.log(await getHTTP2());
})();`
	node := testenv.Program(t, "node")
	_, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http2, x.site, tellKey)
	x.put(with(only(svc), rule(svc, secret)))
	out, err := exec.CommandContext(t.Context(), node, "-e", script, "--", x.door(svcIP+":443"), string(x.ca.pem), svc+".").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, strings.Repeat("TLSv1.3 "+secret+"\n", 3)+strings.Repeat("TLSv1.2 "+secret+"\n", 2)+"h2 "+secret+"\n", string(out))
}

func TestAClientWithOnlyRSASuitesGetsItsRule(t *testing.T) {
	_, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http1, x.site, tellKey)
	x.put(with(only(svc), rule(svc, secret)))
	for _, suite := range []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256} {
		conn := tls.Client(x.dial(svcIP+":443"), &tls.Config{ServerName: svc, RootCAs: x.ca.pool, MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{suite}})
		status, body := answerTo(t, conn, request(svc))
		assert.Equal(t, ok(secret), answer{status, body})
	}
}

// makeCA runs a script that writes ca.pem and ca-key.pem.
func makeCA(t *testing.T, script string) (ca tls.Certificate, folder string) {
	testenv.Program(t, "openssl")
	command := exec.CommandContext(t.Context(), "sh", "-ec", script)
	command.Dir = t.TempDir()
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s", out)
	ca, err = tls.LoadX509KeyPair(filepath.Join(command.Dir, "ca.pem"), filepath.Join(command.Dir, "ca-key.pem"))
	require.NoError(t, err)
	return ca, command.Dir
}

// verifyStrictly checks a certificate from the gateway as Python 3.13 does, on a
// clock that is a day behind if late is set.
func verifyStrictly(t *testing.T, ca tls.Certificate, folder string, late bool) error {
	w := newWorld(t, func(o *egress.Options) { o.CA = &ca })
	w.echoAt(svcIP + ":443")
	w.put(with(only(svc), rule(svc, secret)))
	conn := tls.Client(w.dial(svcIP+":443"), &tls.Config{ServerName: svc, InsecureSkipVerify: true})
	require.NoError(t, conn.HandshakeContext(t.Context()))
	leaf := conn.ConnectionState().PeerCertificates[0]
	require.NoError(t, os.WriteFile(filepath.Join(folder, "leaf.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw}), 0o600))
	now := time.Now()
	if late {
		now = now.AddDate(0, 0, -1)
	}
	command := exec.CommandContext(t.Context(), "openssl", "verify", "-x509_strict", "-purpose", "sslserver", "-verify_hostname", svc,
		"-attime", fmt.Sprint(now.Unix()+1), "-CAfile", "ca.pem", "leaf.pem")
	command.Dir = folder
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func warningsAbout(t *testing.T, ca tls.Certificate) string {
	var log bytes.Buffer
	_, err := egress.New(egress.Options{CA: &ca, Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	require.NoError(t, err)
	return log.String()
}

func TestTheDocumentedCASuitsAStrictGuestWhoseClockIsBehind(t *testing.T) {
	ca, folder := makeCA(t, docs.Find(t, "docs/credentials.md", "openssl req"))
	assert.Empty(t, warningsAbout(t, ca))
	require.NoError(t, verifyStrictly(t, ca, folder, true))
}

func TestNewWarnsOfACAThatStrictClientsRefuse(t *testing.T) {
	const (
		constraints = " -addext basicConstraints=critical,CA:TRUE"
		usage       = " -addext keyUsage=critical,keyCertSign"
		keyID       = " -addext subjectKeyIdentifier=hash"
	)
	for want, extensions := range map[string]string{
		"keyUsage":             constraints + keyID,
		"basicConstraints":     " -addext basicConstraints=CA:TRUE" + usage + keyID,
		"subjectKeyIdentifier": constraints + usage + " -addext subjectKeyIdentifier=none -addext authorityKeyIdentifier=none",
		"extendedKeyUsage":     constraints + usage + keyID + " -addext extendedKeyUsage=clientAuth",
	} {
		t.Run(want, func(t *testing.T) {
			ca, folder := makeCA(t, "openssl req -config /dev/null -x509 -days 90 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca-key.pem -out ca.pem"+extensions)
			require.Error(t, verifyStrictly(t, ca, folder, false))
			warnings := warningsAbout(t, ca)
			assert.Contains(t, warnings, want)
			assert.Equal(t, 1, strings.Count(warnings, "\n"), warnings)
		})
	}
}
