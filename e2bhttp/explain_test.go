package e2bhttp_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/e2bnet/e2bnet/network"
)

func TestExplainTakesANameAProtocolAndARequest(t *testing.T) {
	api := newAPI(t, func(s *setup) {
		s.sandboxes.Profile.Features |= network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeatureDNSFilter
	})
	explain := "POST " + api.create(withNetwork(`{"denyOut":["0.0.0.0/0"],"allowOut":
		["pypi.org","db.example.com:5432","203.0.113.7:123/udp","203.0.113.8","GET https://api.example.com/v1/*"]}`)) + "/network/explain"
	const denied, request = "false denyOut 0.0.0.0/0", "true allowOut GET https://api.example.com/v1/*"
	for body, want := range map[string]string{
		`{"host":"pypi.org"}`:                                               "true allowOut pypi.org",
		`{"host":" PyPI.org. ","port":80}`:                                  "true allowOut pypi.org",
		`{"host":"pypi.org","port":22}`:                                     denied,
		`{"host":"pypi.org","port":443,"protocol":"udp"}`:                   denied,
		`{"host":"other.example.com"}`:                                      denied,
		`{"host":"db.example.com","port":5432}`:                             "true allowOut db.example.com:5432",
		`{"host":"203.0.113.8","port":22}`:                                  "true allowOut 203.0.113.8",
		`{"host":"10.0.0.1","port":22}`:                                     "false blocked 10.0.0.0/8",
		`{"ip":"203.0.113.7","port":123,"protocol":"UDP"}`:                  "true allowOut 203.0.113.7:123/udp",
		`{"ip":"203.0.113.7","port":123}`:                                   denied,
		`{"ip":"203.0.113.8","protocol":"icmp"}`:                            "true allowOut 203.0.113.8",
		`{"host":"pypi.org","protocol":"dns"}`:                              "true allowOut pypi.org",
		`{"host":"other.example.com","protocol":"dns"}`:                     "false dnsFilter ",
		`{"host":"api.example.com"}`:                                        request,
		`{"host":"api.example.com","method":"get","path":"/v1/a?next=/.."}`: request,
		`{"host":"api.example.com","protocol":"http","path":"/v1/a"}`:       request,
		`{"host":"api.example.com","method":"POST","path":"/v1/a"}`:         denied,
		`{"host":"api.example.com","path":"/v1/../admin"}`:                  denied,
		`{"host":"api.example.com","method":"GET"}`:                         denied,
	} {
		d := decoded[network.Decision](api.send(explain, body).want(200))
		assert.Equal(t, want, fmt.Sprint(d.Allowed, " ", d.Reason, " ", d.Entry), body)
	}
	for body, want := range map[string]string{
		`{"port":443}`:                                     "ip: is missing",
		`{"ip":"203.0.113.7"}`:                             "port: is missing",
		`{"host":"db.example.com:5432"}`:                   "port: is missing",
		`{"host":"a.com","port":0}`:                        "port: is 0",
		`{"host":"a b"}`:                                   "host: is not a name",
		`{"host":"https://user:secret@a.com"}`:             "host: is a URL",
		`{"ip":"8.8.8.8","protocol":"dns"}`:                "host: is missing",
		`{"host":"a.com","protocol":"sctp"}`:               `protocol: is "sctp"`,
		`{"host":"a.com","protocol":"udp","method":"GET"}`: "has no method or path",
		`{"host":"a.com","method":"GET,HEAD"}`:             "write one method",
		`{"host":"a.com","path":"v1"}`:                     `path: does not start with "/"`,
	} {
		assert.Contains(t, api.send(explain, body).want(400).failure().Message, want, body)
	}
}
