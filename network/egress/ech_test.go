package egress_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network/connlog"
)

const outerName = "front.example.net"

func echHello(name string) []byte {
	return records(helloMessage(nameExtension(name), append([]byte{0xfe, 0x0d}, vector([]byte{0})...)), 1<<14)
}

func TestTheDNSFilterRemovesECHKeys(t *testing.T) {
	alpn := dnsmessage.SVCParam{Key: dnsmessage.SVCParamALPN, Value: []byte("\x02h2")}
	for _, protocol := range []string{"udp", "tcp"} {
		w := newWorld(t)
		w.serveDNS(dnsAddress, &dnsServer{edit: func(m *dnsmessage.Message) {
			m.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
				Body: &dnsmessage.HTTPSResource{SVCBResource: dnsmessage.SVCBResource{Priority: 1, Target: dnsmessage.MustNewName("."), Params: []dnsmessage.SVCParam{
					{Key: dnsmessage.SVCParamMandatory, Value: []byte{0, 1, 0, 5}}, alpn, {Key: dnsmessage.SVCParamECH, Value: []byte(outerName)},
				}}},
			}}
		}})
		w.put(withDNS(only(svc)))
		m := query(svc)
		m.Questions[0].Type = dnsmessage.TypeHTTPS
		answers := ask(t, w.dialDNS(protocol), m).Answers
		require.Len(t, answers, 1)
		assert.Equal(t, []dnsmessage.SVCParam{{Key: dnsmessage.SVCParamMandatory, Value: []byte{0, 1}}, alpn}, answers[0].Body.(*dnsmessage.HTTPSResource).Params)
	}
}

func TestAnOuterNameIsNotOfferedAndSkipsNoRule(t *testing.T) {
	x := newExtendedWorld(t)
	x.echoAt(svcIP + ":443")
	x.zone.Set(outerName, svcIP)
	reaches := func(first []byte) [2]bool {
		tunnel := x.boxProxy().tunnel(svc + ":443")
		defer tunnel.Close()
		return [2]bool{x.reaches(svcIP+":443", first), echoes(tunnel, first) == nil}
	}
	x.put(withDNS(only(svc)))
	assert.False(t, x.reaches(svcIP+":443", echHello(outerName)), "with no lookup")
	x.lookUp(svc)
	assert.Equal(t, [2]bool{true, true}, reaches(echHello(svc)), "a browser's dummy extension")
	assert.Equal(t, [2]bool{}, reaches(echHello(outerName)))
	x.requireRow("denied tcp svc.example.org 203.0.113.1:443 hiddenName x1")
	assert.Empty(t, connlog.Suggest(x.logOf(box), connlog.SuggestOptions{Profile: x.profile}).Denied)

	x.put(with(withDNS(only(svc, outerName)), rule(svc, secret)))
	assert.Equal(t, [2]bool{}, reaches(echHello(outerName)))
	x.lookUp(outerName)
	assert.True(t, x.reaches(svcIP+":443", echHello(outerName)), "the guest means that name")
}
