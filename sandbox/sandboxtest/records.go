package sandboxtest

import (
	"encoding/json"
	"time"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// awkwardText is what users may put in metadata. PostgreSQL's jsonb refuses the NUL.
const awkwardText = "it's \"quoted\" \\ 100% <b>ü😀\n\x00"

// at returns times that differ only in their microseconds.
func at(micros int) time.Time {
	return time.Date(2030, time.January, 2, 3, 4, 5, 0, time.UTC).Add(time.Duration(micros) * time.Microsecond)
}

func plainRecord(id, owner string, startedAt time.Time) sandbox.Sandbox {
	return sandbox.Sandbox{
		Format: 1, ID: id, Owner: owner, TemplateID: "base", State: sandbox.Running,
		Generation: 1, StartedAt: startedAt, EndAt: startedAt.Add(time.Hour),
	}
}

// fullRecord sets every field but Version.
func fullRecord(id string) sandbox.Sandbox {
	no, alsoNo := false, false
	sb := plainRecord(id, "team", at(123456))
	sb.KeyID, sb.RequestHash, sb.DiskOnly, sb.DueAt = "key", "hash", true, at(654321)
	sb.Generation, sb.AppliedGeneration = 1<<53+1, 2 // the first is lost in a float64
	sb.Metadata = map[string]string{"note": awkwardText, awkwardText: ""}
	sb.Lifecycle = sandbox.Lifecycle{AutoPause: true, DiskOnly: true, AutoResume: true}
	sb.Recovery = sandbox.Recovery{
		Failures: 3, RetryAt: at(7), Fallbacks: map[int64]network.Secret{1: network.NewSecret("{}")}, RestoredFrom: -1,
		Awaited: true, Closed: true, Refused: true, Recheck: true, ReservedUntil: at(8), Stopped: true, KeyGone: true,
	}
	sb.IAM.Tokens = map[string]sandbox.IdentityToken{"aws": {Audience: "sts.example.com", Type: sandbox.TokenTypeJWTSVID}}
	sb.Format, sb.Requested = 3, &sandbox.Requested{
		AllowOut: []string{"@pypi"}, DenyOut: []string{network.AllTraffic}, DNSServers: []string{}, Limited: true,
		Warnings: []network.Problem{{Field: "allowOut", Code: network.CodeNarrowed, Message: awkwardText}},
	}
	sb.Sealed = []byte{0, 1, 0xfe, 0xff}
	sb.Instance = sandbox.Instance{
		Handle: "node/vm", Domain: "example.com", Alias: "alias", EnvdVersion: "0.5.13",
		EnvdToken: network.NewSecret("token"), CPUCount: 2, MemoryMB: 512, DiskSizeMB: 1024,
	}
	sb.Network = network.Config{
		AllowInternetAccess: &no,
		Ingress:             network.Ingress{AllowPublicTraffic: &alsoNo, MaskRequestHost: "localhost:${PORT}", HTTPSPorts: []int{8443}, TokenSalt: "salt"},
		Egress: network.Egress{
			AllowOut:   []string{"bücher.example", "203.0.113.9"},
			DenyOut:    []string{network.AllTraffic},
			DNSServers: []string{}, // not the same as nil
			Rules: map[string][]network.Rule{"bücher.example": {{
				Restricted: true,
				Author:     "key",
				Transform:  &network.Transform{Headers: map[string]network.Secret{"Authorization": network.NewSecret("value")}},
			}}},
			Proxy: &network.Proxy{
				Address: "proxy.example:1080", Username: "user", Password: network.NewSecret("password"),
				TLS: &network.ProxyTLS{Enabled: true, ServerName: "proxy.example"},
			},
		},
	}
	return sb
}

// scribble writes through each map, slice and pointer of a fullRecord.
func scribble(sb sandbox.Sandbox) {
	const text = "scribbled"
	sb.Metadata["note"] = text
	sb.Sealed[0]++
	sb.Requested.AllowOut[0] = text
	sb.Recovery.Fallbacks[1] = network.NewSecret(text)
	*sb.Network.AllowInternetAccess, *sb.Network.Ingress.AllowPublicTraffic = true, true
	sb.Network.Ingress.HTTPSPorts[0]++
	egress := sb.Network.Egress
	egress.AllowOut[0], egress.DenyOut[0], egress.Proxy.Address, egress.Proxy.TLS.ServerName = text, text, text, text
	egress.Rules["bücher.example"][0].Transform.Headers[text] = network.NewSecret(text)
	egress.Rules[text] = nil
}

// storedForm is the text by which records are compared, in any time zone.
func storedForm(t *suite.T, sb sandbox.Sandbox) string {
	t.Helper()
	sb.StartedAt, sb.EndAt, sb.DueAt = sb.StartedAt.UTC(), sb.EndAt.UTC(), sb.DueAt.UTC()
	sb.Recovery.RetryAt, sb.Recovery.ReservedUntil = sb.Recovery.RetryAt.UTC(), sb.Recovery.ReservedUntil.UTC()
	text, err := json.Marshal(sb)
	t.Must("encode a record", err)
	return string(text)
}

func requireSame(t *suite.T, what string, got, want sandbox.Sandbox) {
	t.Helper()
	if got, want := storedForm(t, got), storedForm(t, want); got != want {
		t.Fatalf("%s:\n got %s\nwant %s", what, got, want)
	}
	if got.Version != want.Version {
		t.Fatalf("%s: got Version %q, want %q from the latest write", what, got.Version, want.Version)
	}
}
