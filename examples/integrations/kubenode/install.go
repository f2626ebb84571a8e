//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// confName sorts first, so the runtime prefers it. It is a copy of the node's own
// configuration with this plugin added. An edit of the original would be lost, and
// pods would start open, whenever its owner wrote it again.
const confName = "00-" + pluginType + ".conflist"

// installer puts the plugin on the node. With no namespaces, that is left to the operator.
type installer struct {
	namespaces      []string
	remove          bool
	binDir, confDir string
}

func (in *installer) setNamespaces(list string) error {
	in.namespaces = append(in.namespaces, splitList(list)...)
	return checkNamespaces(in.namespaces)
}

func checkNamespaces(names []string) error {
	if len(names) == 0 {
		return errors.New(`it names no namespace; give those of the sandboxes, such as "sandboxes"`)
	}
	for _, name := range names {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf(`%q is not the name of a namespace; give each name whole, in lower case, such as "sandboxes"`, name)
		}
	}
	return nil
}

// install puts the plugin in place, or removes it. The plugin stays when the agent
// stops, so that no sandbox starts without it.
func (in installer) install(ctx context.Context) error {
	if in.remove {
		return errors.Join(removeFile(filepath.Join(in.confDir, confName)), removeFile(filepath.Join(in.binDir, pluginType)))
	}
	if len(in.namespaces) == 0 {
		return nil
	}
	program, err := os.ReadFile("/proc/self/exe")
	if err == nil {
		err = replaceFile(filepath.Join(in.binDir, pluginType), program, 0o755)
	}
	if err != nil {
		return fmt.Errorf("-cni-bin %s: %w; give the folder of the node's CNI plugins", in.binDir, err)
	}
	in.writeConfUntil(ctx, func(err error) bool { return err == nil }) // the network plugin may be starting too
	return nil
}

// follow keeps the plugin's configuration in step with the node's own, until ctx ends.
func (in installer) follow(ctx context.Context) {
	if !in.remove && len(in.namespaces) > 0 {
		in.writeConfUntil(ctx, func(error) bool { return false })
	}
}

func (in installer) writeConfUntil(ctx context.Context, done func(error) bool) {
	for logged := ""; ; {
		err := in.writeConf()
		if err != nil && err.Error() != logged {
			logged = err.Error()
			slog.Error("install the CNI plugin", "err", err)
		}
		if done(err) {
			return
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return
		}
	}
}

func (in installer) writeConf() error {
	files, err := os.ReadDir(in.confDir)
	if err != nil {
		return fmt.Errorf("-cni-conf: %w", err)
	}
	first := slices.IndexFunc(files, func(f fs.DirEntry) bool {
		return f.Name() != confName && !f.IsDir() && slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(f.Name()))
	})
	if first < 0 {
		return fmt.Errorf("%s has no configuration yet; install a network plugin", in.confDir)
	}
	source := filepath.Join(in.confDir, files[first].Name())
	if files[first].Name() < confName {
		return fmt.Errorf("the runtime prefers %s, so sandboxes start open; rename it to sort after %s", source, confName)
	}
	original, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	chained, err := chain(original, in.namespaces)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	target := filepath.Join(in.confDir, confName)
	if installed, _ := os.ReadFile(target); bytes.Equal(installed, chained) {
		return nil
	}
	return replaceFile(target, chained, 0o600) // the original may hold credentials
}

// chain returns a configuration list that ends with this plugin. The original is a
// list, or the configuration of one plugin.
func chain(original []byte, namespaces []string) ([]byte, error) {
	var members map[string]json.RawMessage
	var list struct{ Plugins []json.RawMessage }
	if err := errors.Join(json.Unmarshal(original, &members), json.Unmarshal(original, &list)); err != nil {
		return nil, err
	}
	if members["type"] != nil {
		members, list.Plugins = map[string]json.RawMessage{"cniVersion": members["cniVersion"], "name": members["name"]}, []json.RawMessage{original}
	}
	list.Plugins = slices.DeleteFunc(list.Plugins, func(text json.RawMessage) bool {
		var plugin struct{ Type string }
		return json.Unmarshal(text, &plugin) == nil && plugin.Type == pluginType
	})
	if len(list.Plugins) == 0 {
		return nil, errors.New("it names no network plugin")
	}
	own := fmt.Appendf(nil, `{"type": %q, "namespaces": ["%s"]}`, pluginType, strings.Join(namespaces, `","`))
	var err error
	if members["plugins"], err = json.Marshal(append(list.Plugins, own)); err != nil {
		return nil, err
	}
	return json.MarshalIndent(members, "", "  ")
}

// replaceFile never lets a reader see part of the content.
func replaceFile(path string, content []byte, mode fs.FileMode) error {
	if err := os.WriteFile(path+".new", content, mode); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
