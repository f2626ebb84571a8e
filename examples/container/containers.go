package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/internal/keylock"
	"github.com/e2bnet/e2bnet/network/node"
	"github.com/e2bnet/e2bnet/sandbox"
)

// specTemplate is the OCI configuration, with a verb for the network namespace.
//
//go:embed config.json.tmpl
var specTemplate string

// containers is a sandbox.Runtime. Each sandbox has a bundle in dir.
type containers struct {
	node  *node.Node
	dir   string
	slots atomic.Uint32
	locks keylock.Set
}

func (c *containers) runcRoot() string        { return filepath.Join(c.dir, "runc") }
func (c *containers) bundle(id string) string { return filepath.Join(c.dir, "bundles", id) }

func namespaceOf(id string) string   { return "e2bnet-" + id }
func namespacePath(id string) string { return "/run/netns/" + namespaceOf(id) }

func (c *containers) Start(ctx context.Context, sb sandbox.Sandbox, _ sandbox.Spec) (sandbox.Instance, error) {
	return sandbox.Instance{Domain: "localhost"}, c.locks.Do(ctx, sb.ID, func() error {
		if _, started := c.node.Lookup(sb.ID); started {
			return nil
		}
		if err := c.makeBundle(sb.ID); err != nil {
			return err
		}
		if err := c.connect(ctx, sb); err != nil {
			return err
		}
		return c.runc(ctx, sb.ID, "run", "--detach", "--bundle", c.bundle(sb.ID))
	})
}

func (c *containers) Stop(ctx context.Context, sb sandbox.Sandbox) error {
	return c.locks.Do(ctx, sb.ID, func() error {
		if _, err := os.Stat(c.bundle(sb.ID)); errors.Is(err, os.ErrNotExist) {
			return nil // it never started, or has been stopped
		}
		if err := c.runc(ctx, sb.ID, "delete", "--force"); err != nil {
			return err
		}
		if err := c.disconnect(ctx, sb.ID); err != nil {
			return err
		}
		return os.RemoveAll(c.bundle(sb.ID))
	})
}

func (c *containers) stopAll(ctx context.Context) (err error) {
	for _, sb := range c.node.Sandboxes() {
		err = errors.Join(err, c.Stop(ctx, sandbox.Sandbox{ID: sb.ID}))
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(c.dir)
}

func (c *containers) makeBundle(id string) error {
	rootfs := filepath.Join(c.bundle(id), "rootfs")
	err := os.MkdirAll(rootfs, 0o755)
	for _, name := range []string{"bin", "sbin", "lib", "lib64"} {
		err = errors.Join(err, os.Symlink("usr/"+name, filepath.Join(rootfs, name)))
	}
	return errors.Join(err, os.WriteFile(filepath.Join(c.bundle(id), "config.json"), fmt.Appendf(nil, specTemplate, namespacePath(id)), 0o600))
}

// writeFile writes a file of a container that has not started.
func (c *containers) writeFile(id, name string, data []byte) error {
	path := filepath.Join(c.bundle(id), "rootfs", name)
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
}

// trust gives a container the machine's roots, and more.
func (c *containers) trust(id string, more []byte) error {
	const bundle = "/etc/ssl/certs/ca-certificates.crt"
	roots, err := os.ReadFile(bundle)
	if err != nil {
		return err
	}
	return c.writeFile(id, bundle, append(roots, more...))
}

// runc gets a file for its errors, since a container would inherit a pipe and keep it open.
func (c *containers) runc(ctx context.Context, id string, args ...string) error {
	log := filepath.Join(c.bundle(id), "runc.log")
	args = append(append([]string{"--root", c.runcRoot(), "--log", log}, args...), id)
	if err := exec.CommandContext(ctx, "runc", args...).Run(); err != nil {
		output, _ := os.ReadFile(log)
		return fmt.Errorf("runc: %w: %s", err, output)
	}
	return nil
}

func ip(ctx context.Context, format string, values ...any) error {
	args := fmt.Sprintf(format, values...)
	if output, err := exec.CommandContext(ctx, "ip", strings.Fields(args)...).CombinedOutput(); err != nil {
		return fmt.Errorf("ip %s: %w: %s", args, err, output)
	}
	return nil
}
