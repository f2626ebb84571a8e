package secrettest

import (
	"context"
	"strings"
	"testing"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

func TestEachCheckCatchesABrokenStore(t *testing.T) {
	suite.Prove(t, checks(), map[string]string{
		"drops the metadata":           "KeepsEveryField",
		"ignores the case of a team":   "KeepsTeamsApart",
		"ignores the revision":         "UpdatesOnlyTheRecordThatWasRead",
		"updates by name":              "UpdatesOnlyTheRecordThatWasRead",
		"lets every create succeed":    "OneWriterWins",
		"reports an error as absence":  "FailureIsNotAbsence",
		"lists one page":               "ListsEverything",
		"keeps the caller's own bytes": "SharesNoMemory",
	}, newBrokenStore)
}

func TestTheBrokenStoreIsCorrectWithoutItsFault(t *testing.T) {
	TestStore(t, func(*testing.T) secret.Store { return newBrokenStore("") })
}

type brokenStore struct {
	secret.Store
	fault  string
	sealed []byte
}

func newBrokenStore(fault string) secret.Store {
	return &brokenStore{Store: secret.NewMemoryStore(), fault: fault}
}

func (s *brokenStore) Create(ctx context.Context, r secret.Record) error {
	switch s.fault {
	case "drops the metadata":
		r.Metadata = nil
	case "keeps the caller's own bytes":
		s.sealed = r.Sealed
	case "lets every create succeed":
		_ = s.Store.Create(ctx, r)
		return nil
	}
	return s.Store.Create(ctx, r)
}

func (s *brokenStore) Get(ctx context.Context, team, idOrName string) (secret.Record, error) {
	switch {
	case s.fault == "ignores the case of a team":
		team = strings.ToLower(team)
	case s.fault == "reports an error as absence" && ctx.Err() != nil:
		return secret.Record{}, secret.ErrNotFound
	}
	r, err := s.Store.Get(ctx, team, idOrName)
	if s.sealed != nil {
		r.Sealed = s.sealed
	}
	return r, err
}

func (s *brokenStore) Update(ctx context.Context, r secret.Record) error {
	switch stored, _ := s.Store.Get(ctx, r.Team, r.Name); s.fault {
	case "ignores the revision":
		r.Revision = stored.Revision + 1
	case "updates by name":
		r.ID = stored.ID
	}
	return s.Store.Update(ctx, r)
}

func (s *brokenStore) List(ctx context.Context, team string) ([]secret.Record, error) {
	records, err := s.Store.List(ctx, team)
	if s.fault == "lists one page" {
		records = records[:min(len(records), 100)]
	}
	return records, err
}
