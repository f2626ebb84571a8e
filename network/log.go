package network

import (
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
)

// calledBySlog reports whether package slog is among the callers. Its JSON handler
// asks only the outermost value for a LogValue, and gives a slice, map or struct to
// encoding/json. Nothing but the call stack tells that from the saving of a record.
func calledBySlog() bool {
	var callers [32]uintptr
	for skip := 2; ; skip += len(callers) {
		n := runtime.Callers(skip, callers[:])
		for _, pc := range callers[:n] {
			if strings.HasPrefix(runtime.FuncForPC(pc-1).Name(), "log/slog.") {
				return true
			}
		}
		if n < len(callers) {
			return false
		}
	}
}

// LogValue logs c without its secrets.
func (c Config) LogValue() slog.Value {
	var attrs []slog.Attr
	if c.AllowInternetAccess != nil {
		attrs = append(attrs, slog.Bool("allowInternetAccess", *c.AllowInternetAccess))
	}
	return slog.GroupValue(append(attrs, slog.Any("egress", c.Egress), slog.Group("ingress",
		slog.Bool("allowPublicTraffic", !c.Ingress.Private()),
		slog.String("maskRequestHost", c.Ingress.MaskRequestHost),
		slog.Any("httpsPorts", c.Ingress.HTTPSPorts),
	))...)
}

// LogValue logs u without its secrets.
func (u Update) LogValue() slog.Value {
	return slog.GroupValue(slices.DeleteFunc(u.config().LogValue().Group(), func(a slog.Attr) bool {
		return a.Key == "ingress" // an update cannot change it
	})...)
}

// LogValue logs e without its secrets.
func (e Egress) LogValue() slog.Value {
	attrs := []slog.Attr{slog.Any("allowOut", e.AllowOut), slog.Any("denyOut", e.DenyOut)}
	if e.DNSServers != nil {
		attrs = append(attrs, slog.Any("dnsServers", e.DNSServers))
	}
	if len(e.Rules) > 0 {
		attrs = append(attrs, slog.Any("rules", slices.Sorted(maps.Keys(e.Rules))))
	}
	if e.Proxy != nil {
		attrs = append(attrs, slog.Any("egressProxy", *e.Proxy))
	}
	return slog.GroupValue(attrs...)
}

// LogValue logs the names of the rule's headers.
func (r Rule) LogValue() slog.Value {
	if r.Transform == nil {
		return slog.GroupValue()
	}
	return r.Transform.LogValue()
}

// LogValue logs the names of the headers.
func (t Transform) LogValue() slog.Value {
	return slog.GroupValue(slog.Any("headers", slices.Sorted(maps.Keys(t.Headers))))
}

// LogValue logs p without its credentials.
func (p Proxy) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("address", withoutCredentials(p.Address)),
		slog.Bool("tls", p.TLS != nil && p.TLS.Enabled),
	)
}
