package sandboxtest

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/sandbox"
)

func TestEachCheckCatchesABrokenStore(t *testing.T) {
	suite.Prove(t, storeChecks(), map[string]string{
		"drops the sealed secrets":          "KeepsEveryField",
		"takes an empty list for none":      "KeepsEveryField",
		"keeps whole milliseconds":          "KeepsEveryField",
		"keeps the caller's memory":         "SharesNoMemory",
		"shares memory through Get":         "SharesNoMemory",
		"shares memory through List":        "SharesNoMemory",
		"trims IDs":                         "MatchesIDsExactly",
		"takes an error for absence":        "FailureIsNotAbsence",
		"overwrites on Create":              "OneCreateWins",
		"ignores versions":                  "UpdateNeedsLatestVersion",
		"takes no version for any":          "UpdateNeedsLatestVersion",
		"compares, and later swaps":         "OneUpdateWins",
		"counts versions for each record":   "NeverRepeatsAVersion",
		"creates on Update":                 "DeleteIsFinal",
		"fails to delete what is missing":   "DeleteIsFinal",
		"sorts IDs as words":                "ListsInOrder",
		"hides sandboxes that are starting": "ListsInOrder",
		"ignores the owner":                 "ListsOneOwner",
		"ignores the cursor's ID":           "ListsAfterACursor",
		"takes never for overdue":           "ListsWhatIsDue",
		"goes on yielding":                  "ListStopsWithItsCaller",
		"lists one batch":                   "LongListAllowsWrites",
		"pages by offset":                   "LongListAllowsWrites",
		"counts stopped sandboxes":          "CountsAnOwnersRecords",
		"repeats owners":                    "PagesThroughOwners",
	}, newBrokenStore)
}

func TestTheBrokenStoreIsSoundWithoutItsFault(t *testing.T) {
	TestStore(t, func(*testing.T) sandbox.Store { return newBrokenStore("") })
}

func TestTheFullRecordSetsEveryField(t *testing.T) {
	var walk func(path string, v reflect.Value)
	walk = func(path string, v reflect.Value) {
		if v.IsZero() && path != ".Version" {
			t.Errorf("fullRecord leaves %s unset", path)
		}
		if v.Kind() == reflect.Struct {
			for i := range v.NumField() {
				if field := v.Type().Field(i); field.IsExported() {
					walk(path+"."+field.Name, v.Field(i))
				}
			}
		}
	}
	walk("", reflect.ValueOf(fullRecord("a")))
}

// brokenStore is a Store in a map, with at most one fault.
type brokenStore struct {
	fault    string
	mu       sync.Mutex
	records  map[string]sandbox.Sandbox
	writes   map[string]int
	compared sync.WaitGroup
}

func newBrokenStore(fault string) sandbox.Store {
	s := &brokenStore{fault: fault, records: map[string]sandbox.Sandbox{}, writes: map[string]int{}}
	s.compared.Add(racers)
	return s
}

func (s *brokenStore) copyUnless(fault string, sb sandbox.Sandbox) sandbox.Sandbox {
	if s.fault == fault {
		return sb
	}
	return sb.Clone()
}

func (s *brokenStore) write(sb sandbox.Sandbox) (string, error) {
	sb = s.copyUnless("keeps the caller's memory", sb)
	switch s.fault {
	case "drops the sealed secrets":
		sb.Sealed = nil
	case "takes an empty list for none":
		sb.Network.Egress.DNSServers = append([]string(nil), sb.Network.Egress.DNSServers...)
	case "keeps whole milliseconds":
		sb.StartedAt = sb.StartedAt.Truncate(time.Millisecond)
	}
	s.writes[sb.ID]++
	sb.Version = strconv.Itoa(s.writes[sb.ID])
	s.records[sb.ID] = sb
	return sb.Version, nil
}

func (s *brokenStore) Create(_ context.Context, sb sandbox.Sandbox) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.records[sb.ID]; ok && s.fault != "overwrites on Create" {
		return "", sandbox.ErrExists
	}
	return s.write(sb)
}

func (s *brokenStore) Get(ctx context.Context, id string) (sandbox.Sandbox, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fault == "trims IDs" {
		id = strings.TrimSpace(id)
	}
	sb, ok := s.records[id]
	if !ok || s.fault == "takes an error for absence" && ctx.Err() != nil {
		return sandbox.Sandbox{}, sandbox.ErrNotFound
	}
	return s.copyUnless("shares memory through Get", sb), nil
}

func (s *brokenStore) Update(_ context.Context, sb sandbox.Sandbox) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch latest, ok := s.records[sb.ID]; {
	case !ok && s.fault == "creates on Update":
	case !ok:
		return "", sandbox.ErrNotFound
	case s.fault == "ignores versions", s.fault == "takes no version for any" && sb.Version == "":
	case sb.Version != latest.Version:
		return "", sandbox.ErrConflict
	case s.fault == "compares, and later swaps":
		s.mu.Unlock()
		s.compared.Done()
		s.compared.Wait()
		s.mu.Lock()
	}
	return s.write(sb)
}

func (s *brokenStore) Delete(_ context.Context, id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.records[id]; !ok && s.fault == "fails to delete what is missing" {
		return errors.New("no rows")
	}
	delete(s.records, id)
	if s.fault == "counts versions for each record" {
		delete(s.writes, id)
	}
	return nil
}

func (s *brokenStore) List(_ context.Context, scan sandbox.Scan) iter.Seq2[sandbox.Sandbox, error] {
	return func(yield func(sandbox.Sandbox, error) bool) {
		records := s.snapshot(scan)
		for i := 0; i < len(records); i++ {
			if !yield(s.copyUnless("shares memory through List", records[i]), nil) && s.fault != "goes on yielding" {
				return
			}
			if s.fault == "pages by offset" && i%100 == 99 {
				records = s.snapshot(scan)
			}
		}
	}
}

func (s *brokenStore) OwnsAtLeast(_ context.Context, owner string, n int) (bool, error) {
	records := slices.DeleteFunc(s.snapshot(sandbox.Scan{Owner: owner}), func(sb sandbox.Sandbox) bool {
		return sb.Recovery.Stopped && s.fault != "counts stopped sandboxes"
	})
	return len(records) >= n, nil
}

func (s *brokenStore) Owners(_ context.Context, after string, limit int) (owners []string, _ error) {
	for _, sb := range s.snapshot(sandbox.Scan{}) {
		if sb.Owner > after {
			owners = append(owners, sb.Owner)
		}
	}
	if slices.Sort(owners); s.fault != "repeats owners" {
		owners = slices.Compact(owners)
	}
	return owners[:min(limit, len(owners))], nil
}

func (s *brokenStore) snapshot(scan sandbox.Scan) []sandbox.Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	var records []sandbox.Sandbox
	for _, sb := range s.records {
		if s.fault == "takes never for overdue" && sb.DueAt.IsZero() {
			sb.DueAt = at(0)
		}
		if s.fault != "hides sandboxes that are starting" || sb.State != sandbox.Starting {
			records = append(records, sb)
		}
	}
	switch s.fault {
	case "ignores the owner":
		scan.Owner = ""
	case "ignores the cursor's ID":
		scan.After.ID = ""
	}
	records = selected(scan, records)
	switch s.fault {
	case "sorts IDs as words":
		slices.SortFunc(records, func(a, b sandbox.Sandbox) int {
			return cmp.Or(b.StartedAt.Compare(a.StartedAt), cmp.Compare(strings.ToLower(b.ID), strings.ToLower(a.ID)))
		})
	case "lists one batch":
		records = records[:min(len(records), 256)]
	}
	return records
}
