package connlog

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// Reader reads the logs of sandboxes. A [Recorder] is the Reader of one node. A
// host with several nodes asks the sandbox's node, or reads its own storage.
type Reader interface {
	// ReadLog returns an empty Log for a sandbox that has none. The caller has
	// already checked who owns the sandbox.
	ReadLog(ctx context.Context, sandboxID string) (Log, error)
}

// Log is the traffic of one sandbox.
type Log struct {
	// Entries has the most recently seen row first.
	Entries []Row `json:"entries"`
	// Dropped is the number of events that no row counts. If it is not zero, the
	// log may be incomplete. A crash of the node adds one, for all that it lost.
	Dropped uint64 `json:"dropped"`
}

// MarshalJSON writes an empty list, and not null, for a log with no rows.
func (l Log) MarshalJSON() ([]byte, error) {
	type plain Log
	if l.Entries == nil {
		l.Entries = []Row{}
	}
	return json.Marshal(plain(l))
}

// Filter returns the rows that have one outcome. Dropped stays the same, since
// the outcomes of dropped events are not known.
func (l Log) Filter(outcome Outcome) Log {
	filtered := Log{Dropped: l.Dropped}
	for _, row := range l.Entries {
		if row.Outcome == outcome {
			filtered.Entries = append(filtered.Entries, row)
		}
	}
	return filtered
}

// Row counts the events that differ only in time.
//
// The guest chooses Host, Method and Path. A [Recorder] percent-encodes their
// spaces and all bytes outside printable ASCII. It cuts a value that is too
// long, and ends the value with "…".
type Row struct {
	// Protocol is tcp, udp, icmp, dns or [ProtocolHTTP].
	Protocol network.Protocol `json:"protocol"`
	Host     string           `json:"host,omitzero"`
	// IP and Port are those of the server, in a dns row too.
	IP   netip.Addr `json:"ip,omitzero"`
	Port uint16     `json:"port,omitzero"`
	// Method and Path are set only in an http row. Path has no query.
	Method string `json:"method,omitzero"`
	Path   string `json:"path,omitzero"`

	Outcome Outcome        `json:"outcome"`
	Reason  network.Reason `json:"reason"`
	// Entry is the list entry that decided, unless the Reason says otherwise.
	Entry string `json:"entry,omitzero"`

	Count     uint64    `json:"count"`
	FirstSeen time.Time `json:"firstSeen"`
	LastSeen  time.Time `json:"lastSeen"`

	// BytesSent and BytesReceived are counted from the guest's side, and only for
	// traffic that the gateway carried.
	BytesSent     uint64 `json:"bytesSent,omitzero"`
	BytesReceived uint64 `json:"bytesReceived,omitzero"`
}

// ProtocolHTTP marks the row of a refused HTTP request.
const ProtocolHTTP network.Protocol = "http"

// Outcome says what happened to the traffic.
type Outcome string

// The outcomes.
const (
	Allowed Outcome = "allowed"
	Denied  Outcome = "denied"
	Failed  Outcome = "failed" // allowed, but not reached
)

// The reasons of a [Failed] row. Later versions may add more.
const (
	ReasonNoSuchName    network.Reason = "noSuchName"    // the name does not resolve
	ReasonRefused       network.Reason = "refused"       // the server refused the connection
	ReasonTimedOut      network.Reason = "timedOut"      // the server or the resolver did not respond
	ReasonUnreachable   network.Reason = "unreachable"   // there is no route, or another network error occurred
	ReasonProxy         network.Reason = "proxy"         // the tenant's proxy is down, or refused
	ReasonCertificate   network.Reason = "certificate"   // the server's certificate is not valid
	ReasonSecretMissing network.Reason = "secretMissing" // the secret that Entry names does not exist
	ReasonSecretRefused network.Reason = "secretRefused" // the secret that Entry names may not go to this host, or is not a valid header value

	// ReasonSecretUnavailable means that the platform could not read the secret that Entry names.
	ReasonSecretUnavailable network.Reason = "secretUnavailable"
)

// ReasonCNAME allows the lookup of a CNAME target. The row's Entry is the allowed
// name that led to the target.
const ReasonCNAME network.Reason = "cname"

// Destination returns what to ask a policy, to get its verdict on the row. For
// a CNAME target, that is the lookup of the name that led to the target.
func (r Row) Destination() network.Destination {
	d := network.Destination{Addr: netip.AddrPortFrom(r.IP, r.Port), Host: r.Host, Protocol: r.Protocol}
	if r.Protocol == ProtocolHTTP {
		d.Protocol, d.Method, d.Path = network.ProtocolTCP, r.Method, r.Path
	}
	if r.Reason == ReasonCNAME {
		d.Host = r.Entry
	}
	return d
}

// String returns one line with no control characters, whatever the row's source.
func (r Row) String() string {
	target := r.Host
	if target == "" && r.IP.IsValid() {
		target = r.IP.String()
	}
	if r.Port != 0 && r.Protocol != network.ProtocolDNS {
		target = net.JoinHostPort(target, strconv.Itoa(int(r.Port)))
	}
	if r.Method != "" {
		target = r.Method + " " + target + r.Path
	}
	why := string(r.Reason)
	if r.Entry != "" {
		why += ": " + r.Entry
	}
	line := fmt.Sprintf("%s %s %s (%s) x%d", r.Outcome, r.Protocol, target, why, r.Count)
	return string(appendPrintable(nil, line, maxLineBytes))
}
