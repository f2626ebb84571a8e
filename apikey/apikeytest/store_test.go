package apikeytest

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/suite"
)

func TestEachCheckCatchesABrokenStore(t *testing.T) {
	suite.Prove(t, checks(), map[string]string{
		"drops the mask":                 "KeepsEveryField",
		"lets two keys share a hash":     "RefusesATakenIDOrHash",
		"lets every delete succeed":      "OneCreateAndOneDeleteWin",
		"fails on an ID that is no UUID": "MatchesExactly",
		"takes an error for absence":     "FailureIsNotAbsence",
		"caches keys":                    "DeleteIsSeenAtOnce",
		"ignores the case of a team":     "ListsOneTeam",
		"lists one page":                 "ListsOneTeam",
		"hands out its own slice":        "ListSharesNoMemory",
		"drops the scope on update":      "UpdateKeepsEveryField",
		"stores a refused change":        "RefusedUpdateChangesNothing",
		"updates without a lock":         "NoUpdateIsLost",
		"updates by upsert":              "UpdateRestoresNoDeletedKey",
	}, newBrokenStore)
}

func TestTheBrokenStoreIsCorrectWithoutItsFault(t *testing.T) {
	TestStore(t, func(*testing.T) apikey.Store { return newBrokenStore("") })
}

type brokenStore struct {
	apikey.Store
	fault  string
	cache  map[string]apikey.Key
	listed []apikey.Key
}

func newBrokenStore(fault string) apikey.Store {
	return &brokenStore{Store: apikey.NewMemoryStore(), fault: fault, cache: map[string]apikey.Key{}}
}

func (s *brokenStore) Create(ctx context.Context, key apikey.Key) error {
	switch s.fault {
	case "drops the mask":
		key.Mask = apikey.Mask{}
	case "lets two keys share a hash":
		if _, err := s.GetByHash(ctx, key.Hash); err == nil {
			key.Hash += "'"
		}
	case "caches keys":
		s.cache[key.ID] = key
	}
	return s.Store.Create(ctx, key)
}

func (s *brokenStore) Get(ctx context.Context, id string) (apikey.Key, error) {
	switch key, cached := s.cache[id]; {
	case cached:
		return key, nil
	case s.fault == "fails on an ID that is no UUID" && len(id) != len(apikey.AdminID):
		return apikey.Key{}, errors.New("invalid input syntax for type uuid")
	case s.fault == "takes an error for absence" && ctx.Err() != nil:
		return apikey.Key{}, apikey.ErrNotFound
	}
	return s.Store.Get(ctx, id)
}

func (s *brokenStore) Update(ctx context.Context, id string, change func(*apikey.Key) error) (apikey.Key, error) {
	if s.fault == "" {
		return s.Store.Update(ctx, id, change)
	}
	key, err := s.Get(ctx, id)
	if err != nil {
		return key, err
	}
	refusal := change(&key)
	switch s.fault {
	case "drops the scope on update":
		key.Scope = ""
	case "updates by upsert":
		for err == nil && ctx.Err() == nil { // the write arrives after the Delete
			runtime.Gosched()
			_, err = s.Get(ctx, id)
		}
		return key, s.Create(ctx, key)
	}
	_, err = s.Store.Update(ctx, id, func(stored *apikey.Key) error { *stored = key; return nil })
	return key, errors.Join(refusal, err)
}

func (s *brokenStore) Delete(ctx context.Context, id string) error {
	if err := s.Store.Delete(ctx, id); s.fault != "lets every delete succeed" {
		return err
	}
	return nil
}

func (s *brokenStore) List(ctx context.Context, team string) ([]apikey.Key, error) {
	if s.fault == "ignores the case of a team" {
		team = strings.ToLower(team)
	}
	keys, err := s.Store.List(ctx, team)
	switch s.fault {
	case "lists one page":
		keys = keys[:min(len(keys), 100)]
	case "hands out its own slice":
		if s.listed == nil {
			s.listed = keys
		}
		keys = s.listed
	}
	return keys, err
}
