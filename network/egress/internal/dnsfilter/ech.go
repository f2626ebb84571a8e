package dnsfilter

import (
	"bytes"
	"slices"

	"golang.org/x/net/dns/dnsmessage"
)

// withoutECH removes the keys for Encrypted Client Hello from a response. A client that
// had them would hide the server's name, which the gateway needs for its verdict and rules.
func (r upstreamResponse) withoutECH(q query) upstreamResponse {
	kind := q.question.Type
	if r.err != nil || kind != dnsmessage.TypeHTTPS && kind != dnsmessage.TypeSVCB && kind != dnsmessage.TypeALL {
		return r
	}
	var m dnsmessage.Message
	if err := m.Unpack(r.message); err != nil {
		if m.Truncated { // the guest asks again, over TCP
			m.Answers, m.Authorities, m.Additionals = nil, nil, nil
			r.message, err = m.Pack()
		}
		r.err = err
		return r
	}
	changed := false
	for _, record := range slices.Concat(m.Answers, m.Additionals) {
		switch body := record.Body.(type) {
		case *dnsmessage.HTTPSResource:
			changed = removeECH(&body.SVCBResource) || changed
		case *dnsmessage.SVCBResource:
			changed = removeECH(body) || changed
		}
	}
	if changed {
		m.AuthenticData = false
		r.message, r.err = m.Pack()
	}
	return r
}

func removeECH(record *dnsmessage.SVCBResource) bool {
	if !record.DeleteParam(dnsmessage.SVCParamECH) {
		return false
	}
	// A client ignores a record that lacks a mandatory key.
	mandatory, _ := record.GetParam(dnsmessage.SVCParamMandatory)
	var kept []byte
	for key := range slices.Chunk(mandatory, 2) {
		if !bytes.Equal(key, []byte{0, byte(dnsmessage.SVCParamECH)}) {
			kept = append(kept, key...)
		}
	}
	if record.DeleteParam(dnsmessage.SVCParamMandatory); kept != nil {
		record.SetParam(dnsmessage.SVCParamMandatory, kept)
	}
	return true
}
