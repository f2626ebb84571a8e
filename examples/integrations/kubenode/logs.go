//go:build linux

package main

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/net/netutil"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

// logServer is the agent's one network endpoint. It only reads.
type logServer struct {
	agent    *agent
	access   *access
	server   *http.Server
	listener net.Listener
	// report tells callers the port, and which certificate to expect.
	report kube.Report
}

func listenForLogs(a *agent) (*logServer, error) {
	certificate, err := egress.NewCA() // callers compare its digest, so any self-signed certificate will do
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", fmt.Sprint(":", a.settings.logPort))
	if err != nil {
		return nil, fmt.Errorf("-log-port %d: %w; give a free port", a.settings.logPort, err)
	}
	// The limit leaves the process's descriptors to the gateway.
	listener = tls.NewListener(netutil.LimitListener(listener, 256), &tls.Config{
		Certificates: []tls.Certificate{*certificate}, ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS13,
	})
	s := &logServer{agent: a, access: newAccess(a.client), listener: listener}
	s.report = kube.Report{LogPort: listener.Addr().(*net.TCPAddr).Port, Certificate: kube.Digest(string(certificate.Certificate[0]))}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+kube.LogPath("{namespace}", "{name}"), s.serveLog)
	s.server = &http.Server{
		Handler: mux, ReadTimeout: 5 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug), // anyone can fail a handshake
	}
	return s, nil
}

func (s *logServer) serveLog(w http.ResponseWriter, r *http.Request) {
	key := podKey{r.PathValue("namespace"), r.PathValue("name")}
	switch err := s.access.check(r, key); {
	case errors.Is(err, errUnknownCaller):
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	case errors.Is(err, errForbidden):
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	case err != nil:
		slog.Warn("check a caller of the log", "err", err)
		http.Error(w, "the agent cannot check the caller now", http.StatusServiceUnavailable)
		return
	}
	for _, at := range s.agent.attachments.of(key) {
		if !at.belongsTo(s.agent.podsOf(key.Namespace).Get(key.Name)) {
			continue
		}
		log, err := s.agent.node.ReadLog(r.Context(), at.ID)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		log.Entries = withoutSearches(since(log.Entries, at.OwnedSince), key.Namespace)
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(log)
		return
	}
	http.Error(w, "this node does not confine that pod", http.StatusNotFound)
}

// since hides what a recycled pod did for its earlier owners.
func since(rows []connlog.Row, start time.Time) []connlog.Row {
	rows = slices.DeleteFunc(rows, func(row connlog.Row) bool { return row.LastSeen.Before(start) })
	for i := range rows {
		if row := &rows[i]; row.FirstSeen.Before(start) { // only its last event is surely this owner's
			row.FirstSeen, row.Count, row.BytesSent, row.BytesReceived = row.LastSeen, 1, 0, 0
		}
	}
	return rows
}
