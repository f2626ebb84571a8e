//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/node"
)

// podKey names a pod, and also the pods that had its name before.
type podKey struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (k podKey) String() string { return k.Namespace + "/" + k.Name }

// sandboxFields leaves out the UnmarshalJSON of a Sandbox, which would refuse the other fields.
type sandboxFields node.Sandbox

// An attachment is a pod's network namespace, from the plugin's ADD to its DEL. It
// does not end with the Pod object, which can be deleted while its containers run.
type attachment struct {
	// These have the runtime's container ID, the pod's owner, and the network in force.
	sandboxFields
	Pod       podKey `json:"pod"`
	PodUID    string `json:"podUID"`
	LinkIndex int    `json:"linkIndex"`

	// Accepted is the digest of the last good annotation, and Requested is what it
	// asked for, before secrets and the ceiling.
	Accepted  string         `json:"accepted,omitzero"`
	Requested network.Config `json:"requested"`
	// AboveCeiling says that Requested listed too much when it was accepted.
	AboveCeiling bool `json:"aboveCeiling,omitzero"`
	// OwnedSince is when the pod passed from one owner to the next, if it has.
	OwnedSince time.Time `json:"ownedSince,omitzero"`
}

func (at attachment) sandbox() node.Sandbox { return node.Sandbox(at.sandboxFields) }

// stateVersion is the format of a storedAttachment.
const stateVersion = 1

type storedAttachment struct {
	Version int `json:"version"`
	attachment
}

// attachments keeps each attachment in a file too, so that a restart needs no API server.
type attachments struct {
	dir  string
	mu   sync.RWMutex
	byID map[string]attachment
}

// loadAttachments leaves out a pod whose file it cannot read, and so the agent closes that pod.
func loadAttachments(dir string) (*attachments, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	files, err := filepath.Glob(filepath.Join(dir, "*.json"))
	if err != nil {
		return nil, err
	}
	all := &attachments{dir: dir, byID: map[string]attachment{}}
	for _, file := range files {
		if at, err := readAttachment(file); err != nil {
			slog.Error("a pod's state cannot be read, so the pod is closed; create it again", "file", file, "err", err)
		} else {
			all.byID[at.ID] = at
		}
	}
	return all, nil
}

func readAttachment(file string) (attachment, error) {
	var stored storedAttachment
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &stored)
	}
	if err == nil && stored.Version != stateVersion {
		err = fmt.Errorf("it has version %d, and this agent reads %d", stored.Version, stateVersion)
	}
	return stored.attachment, err
}

// path is safe, because CNI allows no slash in a container ID.
func (s *attachments) path(id string) string { return filepath.Join(s.dir, id+".json") }

// put changes the memory even if the file cannot be written, so that a full disk stops no lock-down.
func (s *attachments) put(at attachment) error {
	s.mu.Lock()
	s.byID[at.ID] = at
	s.mu.Unlock()
	text, err := json.Marshal(storedAttachment{stateVersion, at})
	if err != nil {
		return err
	}
	return replaceFile(s.path(at.ID), text, 0o600)
}

func (s *attachments) remove(id string) error {
	s.mu.Lock()
	delete(s.byID, id)
	s.mu.Unlock()
	return removeFile(s.path(id))
}

func (s *attachments) get(id string) (attachment, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	at, ok := s.byID[id]
	return at, ok
}

func (s *attachments) where(wanted func(attachment) bool) (found []attachment) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, at := range s.byID {
		if wanted(at) {
			found = append(found, at)
		}
	}
	return found
}

func (s *attachments) all() []attachment { return s.where(func(attachment) bool { return true }) }

func (s *attachments) of(pod podKey) []attachment {
	return s.where(func(at attachment) bool { return at.Pod == pod })
}
