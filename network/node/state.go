package node

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"
)

// stateVersion is the format of every file. A new version needs a fixture in testdata.
const stateVersion = 1

// The contents of StateDir.
const (
	sandboxFolder = "attached" // ID.json: a Sandbox
	historyFolder = "history"  // ID.json: a history
	caFile        = "ca.json"
	lockFile      = "lock"  // holds the ID of the boot in which it was last taken
	cleanFile     = "clean" // exists from a Close that saved every history to the next Start
)

// A stateDir is Options.StateDir. A nil one keeps nothing.
type stateDir struct {
	path string
	lock *os.File
}

func openStateDir(path string) (_ *stateDir, err error) {
	if path == "" {
		return nil, nil
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("Options.StateDir is %q: %w", path, err)
		}
	}()
	d := &stateDir{}
	if d.path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if err := makePrivate(d.path); err != nil {
		return nil, err
	}
	for _, folder := range []string{sandboxFolder, historyFolder} {
		if err := os.MkdirAll(d.join(folder), 0o700); err != nil {
			return nil, err
		}
	}
	if d.lock, err = lock(d.join(lockFile)); err != nil {
		return nil, err
	}
	return d, d.forgetIfMachineCrashed()
}

// forgetIfMachineCrashed deletes the sandboxes if the machine went down under the
// last Node. Nothing is synced to disk, so a file may then hold an outdated network.
func (d *stateDir) forgetIfMachineCrashed() error {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	last, err := os.ReadFile(d.join(lockFile))
	if err != nil {
		return err
	}
	if len(last) == len(boot) && !bytes.Equal(last, boot) && !d.wasClosed() {
		ids, err := d.ids(sandboxFolder)
		for _, id := range ids {
			err = errors.Join(err, d.removeSandbox(id))
		}
		if err != nil {
			return err
		}
	}
	if bytes.Equal(last, boot) {
		return nil
	}
	_, err = d.lock.WriteAt(boot, 0)
	return errors.Join(err, d.lock.Truncate(int64(len(boot))), d.lock.Sync())
}

// wasClosed reports whether the last Node saved everything.
func (d *stateDir) wasClosed() bool {
	_, err := os.Stat(d.join(cleanFile))
	return err == nil
}

// makePrivate leaves alone the mode of a folder that has other uses, such as /run.
func makePrivate(folder string) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	info, err := os.Stat(folder)
	switch {
	case err != nil:
		return err
	case len(entries) == 0 && info.Mode()&fs.ModeSticky == 0:
		return os.Chmod(folder, 0o700)
	case info.Mode().Perm()&0o022 != 0:
		return errors.New("other users can write there; give a folder of its own, such as /run/myplatform/net")
	}
	return nil
}

func (d *stateDir) join(name string) string { return filepath.Join(d.path, name) }

func (d *stateDir) close() error {
	if d == nil || d.lock == nil {
		return nil
	}
	return d.lock.Close()
}

// longestID is that of a file's name, less its suffixes.
const longestID = 240

func isStorable(id string) bool { return utf8.ValidString(id) && len(url.PathEscape(id)) <= longestID }

func fileOf(folder, id string) string { return filepath.Join(folder, url.PathEscape(id)+".json") }

// ids returns the sandboxes that have a file in a folder, and deletes the
// temporary files that a crash left there.
func (d *stateDir) ids(folder string) (ids []string, err error) {
	if d == nil {
		return nil, nil
	}
	entries, err := os.ReadDir(d.join(folder))
	for _, entry := range entries {
		name, isState := strings.CutSuffix(entry.Name(), ".json")
		if id, err := url.PathUnescape(name); isState && err == nil {
			ids = append(ids, id)
		} else if strings.HasSuffix(name, temporarySuffix) {
			_ = d.remove(filepath.Join(folder, name))
		}
	}
	return ids, err
}

// saveSandbox deletes the earlier file if it cannot replace it, so that a restart
// closes the sandbox instead of restoring an outdated network.
func (d *stateDir) saveSandbox(sb Sandbox) error {
	if d == nil {
		return nil
	}
	name := fileOf(sandboxFolder, sb.ID)
	if err := save(d, name, sb); err != nil {
		return errors.Join(fmt.Errorf("save its state: %w", err), d.remove(name))
	}
	return nil
}

func (d *stateDir) removeSandbox(id string) error {
	if !isStorable(id) {
		return nil
	}
	return errors.Join(d.remove(fileOf(sandboxFolder, id)), d.remove(fileOf(historyFolder, id)))
}

func (d *stateDir) remove(name string) error {
	if d == nil {
		return nil
	}
	return os.RemoveAll(d.join(name))
}

// An envelope is a file. The checksum catches damage that leaves valid JSON, such
// as a changed key, which would drop a list and open the sandbox.
type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"`
	Data    json.RawMessage `json:"data"`
}

type stored interface{ Sandbox | history | []storedCA }

func checksum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func save[T stored](d *stateDir, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return d.write(name, data)
}

const temporarySuffix = ".tmp"

// write replaces a file in one step, with an envelope around data.
func (d *stateDir) write(name string, data []byte) error {
	if d == nil {
		return nil
	}
	path := d.join(name)
	file := fmt.Appendf(nil, `{"version":%d,"sha256":%q,"data":%s}`+"\n", stateVersion, checksum(data), data)
	if err := os.WriteFile(path+temporarySuffix, file, 0o600); err != nil {
		_ = os.Remove(path + temporarySuffix)
		return err
	}
	return os.Rename(path+temporarySuffix, path)
}

// load returns an error that quotes nothing from the file, which holds credentials.
func load[T stored](d *stateDir, name string) (value T, err error) {
	if d == nil {
		return value, fs.ErrNotExist
	}
	file, err := os.ReadFile(d.join(name))
	if err != nil {
		return value, err
	}
	var e envelope
	switch err := json.Unmarshal(file, &e); {
	case err == nil && e.Version > stateVersion:
		return value, fmt.Errorf("%s has format %d, from a later version; this one reads up to %d", d.join(name), e.Version, stateVersion)
	case err != nil || e.Version < 1 || e.SHA256 != checksum(e.Data) || json.Unmarshal(e.Data, &value) != nil:
		return value, fmt.Errorf("%s is damaged", d.join(name))
	}
	return value, nil
}
