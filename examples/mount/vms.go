package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
)

type createRequest struct {
	TemplateID string            `json:"templateID"`
	Timeout    int32             `json:"timeout"`
	Metadata   map[string]string `json:"metadata"`

	// The platform has none of these, and must not seem to accept them.
	AutoPause    bool                       `json:"autoPause"`
	MCP          map[string]json.RawMessage `json:"mcp"`
	VolumeMounts []json.RawMessage          `json:"volumeMounts"`
}

type vmResponse struct {
	SandboxID   string            `json:"sandboxID"`
	TemplateID  string            `json:"templateID"`
	ClientID    string            `json:"clientID"`
	EnvdVersion string            `json:"envdVersion"`
	Domain      string            `json:"domain"` // without it, the SDKs send the sandbox's tokens to E2B's domain
	State       string            `json:"state"`
	StartedAt   time.Time         `json:"startedAt"`
	EndAt       time.Time         `json:"endAt"`
	CPUCount    int               `json:"cpuCount"`
	MemoryMB    int               `json:"memoryMB"`
	DiskSizeMB  int               `json:"diskSizeMB"`
	Metadata    map[string]string `json:"metadata,omitzero"`

	e2bhttp.NetworkInfo                // glue
	TrafficToken        network.Secret `json:"trafficAccessToken,omitzero"` // glue
}

func describe(m vm) vmResponse {
	return vmResponse{
		SandboxID: m.ID, TemplateID: m.Image, ClientID: "mount", EnvdVersion: "0.1.0", Domain: "localhost", State: "running",
		StartedAt: m.Started, EndAt: m.Expires, CPUCount: 1, MemoryMB: 512, Metadata: m.Labels,
		NetworkInfo: e2bhttp.NewNetworkInfo(m.Network), // glue
	}
}

func (m *vm) readRequest(r *http.Request) error {
	request := createRequest{Timeout: 300}
	if err := decode(r, &request); err != nil {
		return err
	}
	if request.TemplateID == "" || request.Timeout <= 0 {
		return apiError{http.StatusBadRequest, `give a templateID, such as "base", and any timeout in seconds above zero`}
	}
	if request.AutoPause || len(request.MCP) > 0 || len(request.VolumeMounts) > 0 {
		return apiError{http.StatusBadRequest, "this platform does not support autoPause, mcp or volumeMounts; leave them out"}
	}
	m.Image, m.Labels, m.Expires = request.TemplateID, request.Metadata, m.Started.Add(time.Duration(request.Timeout)*time.Second)
	return nil
}

func (p *platform) createVM(w http.ResponseWriter, r *http.Request) (err error) {
	m := vm{ID: strings.ToLower(rand.Text()), Owner: userOf(r).ID, Started: time.Now().UTC(), machine: &machine{}}
	if m.Network, err = e2bhttp.DecodeCreate(r, profile); err != nil { // glue
		return err // glue
	} // glue
	if err = m.readRequest(r); err != nil {
		return err
	}
	err = p.fence.Guard(r.Context(), m.Owner, // glue
		func(ctx context.Context) error { return p.start(ctx, m) }, // glue
		func(ctx context.Context) error { return p.stop(ctx, m) })  // glue
	if err != nil {
		return err
	}
	resp := describe(m)
	resp.TrafficToken = m.Network.Ingress.TrafficToken(p.tokenKey, m.ID) // glue
	return reply(w, http.StatusCreated, resp)
}

func (p *platform) getVM(w http.ResponseWriter, r *http.Request) error {
	m, err := p.db.load(r.PathValue("id"), userOf(r).ID)
	if err != nil {
		return err
	}
	w.Header().Set("ETag", e2bhttp.ETag(m.Revision)) // glue
	return reply(w, http.StatusOK, describe(m))
}

func (p *platform) deleteVM(w http.ResponseWriter, r *http.Request) error {
	m, err := p.db.load(r.PathValue("id"), userOf(r).ID)
	if err != nil {
		return err
	}
	if err := p.stop(r.Context(), m); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
