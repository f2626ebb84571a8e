package apikey

import (
	"context"
	"time"
)

// AuditEvent reports a key that was created, renamed or deleted. It holds no
// token, hash or mask, so its JSON can be logged.
//
// The Service sends the event after the Store has made the change. So a crash can
// lose it, and so can a write that the Store reports as failed but has made.
type AuditEvent struct {
	Action AuditAction `json:"action"`
	// Actor is who made the request: Spec.Actor, or else the calling key's ID. It is
	// empty for an expired key that is deleted to make room for another.
	Actor string    `json:"actor,omitzero"`
	Time  time.Time `json:"time"`

	KeyID string `json:"keyID"`
	Team  string `json:"team"`
	Name  string `json:"name"`

	Scope     Scope     `json:"scope,omitzero"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
}

// AuditAction is what happened to a key. Later versions may add more.
type AuditAction string

// The actions.
const (
	AuditCreate AuditAction = "create_key"
	AuditRename AuditAction = "rename_key"
	AuditDelete AuditAction = "delete_key"
)

func (s *Service) audit(ctx context.Context, action AuditAction, actor string, key Key) {
	if s.onAudit != nil {
		s.onAudit(context.WithoutCancel(ctx), AuditEvent{
			Action: action, Actor: actor, Time: time.Now().UTC(), KeyID: key.ID, Team: key.Team, Name: key.Name,
			Scope: key.Scope, ExpiresAt: key.ExpiresAt,
		})
	}
}
