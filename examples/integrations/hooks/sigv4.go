package hooks

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// AWSGrant says how to sign a sandbox's requests to one server.
type AWSGrant struct {
	// Credentials should be an aws.CredentialsCache, for a role that may do no more than the sandbox may.
	Credentials     aws.CredentialsProvider
	Service, Region string
}

// SigV4 signs each request for which grantFor returns a grant. The guest's SDK can
// use any keys, or none: its signature is replaced.
func SigV4(grantFor func(sandbox egress.Identity, host string) *AWSGrant) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return &awsSigner{next: next, grantFor: grantFor, signer: v4.NewSigner(), buffered: map[string]int64{}}
	}
}

type awsSigner struct {
	next     http.RoundTripper
	grantFor func(egress.Identity, string) *AWSGrant
	signer   *v4.Signer

	mu       sync.Mutex
	buffered map[string]int64 // bytes of bodies, by sandbox
}

const payloadHashHeader = "X-Amz-Content-Sha256"

func (s *awsSigner) RoundTrip(r *http.Request) (*http.Response, error) {
	sandbox, _ := egress.IdentityFrom(r.Context())
	grant := s.grantFor(sandbox, r.URL.Host)
	if grant == nil {
		return s.next.RoundTrip(r)
	}
	credentials, err := grant.Credentials.Retrieve(r.Context())
	if err != nil {
		return nil, err
	}
	egress.Mask(r.Context(), network.NewSecret(credentials.SessionToken))

	r = r.WithContext(r.Context())
	r.Header = r.Header.Clone()
	r.Header.Del("X-Amz-Security-Token")
	if grant.Service == "s3" && r.Header.Get(payloadHashHeader) == "" {
		r.Header.Set(payloadHashHeader, "UNSIGNED-PAYLOAD") // so that an upload of any size streams
	}
	payloadHash := r.Header.Get(payloadHashHeader)
	if payloadHash == "" {
		size := r.ContentLength
		if size < 0 {
			size = maxUnstated
		}
		if !s.reserve(sandbox.SandboxID, size) {
			return nil, errors.New("the sandbox has too many bytes waiting to be signed")
		}
		defer s.reserve(sandbox.SandboxID, -size)
		if payloadHash, err = hashBody(r, size); err != nil {
			return nil, err
		}
	}

	// Only what AWS requires is signed, because the gateway may still change Range and Accept-Encoding.
	signed := r.Clone(r.Context())
	maps.DeleteFunc(signed.Header, func(name string, _ []string) bool {
		return name != "Content-Type" && !strings.HasPrefix(name, "X-Amz-")
	})
	escapeOnce := func(o *v4.SignerOptions) { o.DisableURIPathEscaping = grant.Service == "s3" }
	if err := s.signer.SignHTTP(r.Context(), credentials, signed, payloadHash, grant.Service, grant.Region, time.Now(), escapeOnce); err != nil {
		return nil, err
	}
	maps.Copy(r.Header, signed.Header)
	r.URL, r.Host = signed.URL, signed.Host // the signer orders the query, and removes port 443
	return s.next.RoundTrip(r)
}

// maxBuffered limits the bodies that one sandbox has in memory. The gateway's own
// limits do not count what a hook holds.
const maxBuffered = 24 << 20

// maxUnstated limits a body that does not state its length.
const maxUnstated = 1 << 20

func (s *awsSigner) reserve(sandboxID string, bytes int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes > maxBuffered-s.buffered[sandboxID] {
		return false
	}
	if s.buffered[sandboxID] += bytes; s.buffered[sandboxID] == 0 {
		delete(s.buffered, sandboxID)
	}
	return true
}

// hashBody reads a body of up to limit bytes, and gives r a copy.
func hashBody(r *http.Request, limit int64) (string, error) {
	body := bytes.NewBuffer(make([]byte, 0, max(0, r.ContentLength)+bytes.MinRead))
	if limit > 0 {
		defer r.Body.Close()
		if _, err := body.ReadFrom(http.MaxBytesReader(nil, r.Body, limit)); err != nil {
			return "", err
		}
		r.Body = io.NopCloser(body)
	}
	sum := sha256.Sum256(body.Bytes())
	return hex.EncodeToString(sum[:]), nil
}
