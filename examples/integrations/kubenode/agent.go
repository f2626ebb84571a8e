//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/examples/internal/nodeflags"
	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/node"
	"github.com/e2bnet/e2bnet/sandbox"
)

// agent puts the annotations of one node's pods in force.
type agent struct {
	settings    settings
	client      *kube.Client
	node        *node.Node
	attachments *attachments
	secrets     *secrets
	logs        *logServer
	ceiling     atomic.Pointer[network.Config]

	running    context.Context // ends the watches
	work       kube.Work[podKey]
	findings   *findings
	perPod     sandbox.Queue // serializes the plugin's calls with the queue's work
	podChanged kube.Signal

	mu   sync.Mutex
	pods map[string]*kube.Cache // by namespace
}

func newAgent(running context.Context, s settings, client *kube.Client) *agent {
	work := kube.NewWork[podKey]()
	return &agent{
		settings: s, client: client, secrets: newSecrets(running, client, s.prefix, work.Add), running: running,
		work: work, findings: newFindings(), pods: map[string]*kube.Cache{},
	}
}

func runAgent(ctx context.Context, s settings) (err error) {
	if s.nodeName == "" {
		return errors.New("-node is missing; give this node's name, as kubectl get nodes shows it")
	}
	if err := s.prefix.Check(); err != nil {
		return err
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	client, err := kube.Connect(s.kubeconfig)
	if err != nil {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	a := newAgent(ctx, s, client)
	if err := a.loadCeiling(); err != nil {
		return err
	}
	if a.attachments, err = loadAttachments(filepath.Join(runDir, "pods")); err != nil {
		return err
	}
	if err := a.startNode(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.node.Close()) }()
	if err := a.resume(ctx); err != nil {
		return err
	}
	if err := s.install(ctx); err != nil {
		return err
	}
	if a.logs, err = listenForLogs(a); err != nil {
		return err
	}
	socket, err := listenForPlugin()
	if err != nil {
		return err
	}

	tasks.Go(func() error { return serve(ctx, a.pluginServer(), socket) })
	tasks.Go(func() error { return serve(ctx, a.logs.server, a.logs.listener) })
	tasks.Go(func() error { s.follow(ctx); return nil })
	tasks.Go(func() error { a.runWorkers(ctx); return nil })
	tasks.Go(func() error { a.recheck(ctx, hangups); return nil })
	tasks.Go(a.node.Wait)
	context.AfterFunc(ctx, func() { _ = a.node.Close() })
	slog.Info("the agent is ready", "node", s.nodeName, "socket", socketPath)
	return tasks.Wait()
}

func (a *agent) runWorkers(ctx context.Context) {
	var reporting sync.WaitGroup
	reporting.Go(func() { a.findings.run(ctx, a.report) })
	a.work.Run(ctx, a.reconcile)
	reporting.Wait()
}

func (a *agent) startNode(ctx context.Context) (err error) {
	o := a.settings.node
	o.Firewall.AttachedOnly, o.StateDir = true, filepath.Join(runDir, "node")
	o.Gateway.ResolvePlaceholder = a.resolvePlaceholder
	if err := captureDNS(&o, "/etc/resolv.conf"); err != nil {
		return err
	}
	if o.Gateway.CA, err = loadCA(a.settings.caDir); err != nil {
		return fmt.Errorf("-ca %s: %w", a.settings.caDir, err)
	}
	a.node, err = node.Start(ctx, o)
	return err
}

// loadCA returns nil for an empty folder, which is what an optional Secret that does not exist gives.
func loadCA(dir string) (*tls.Certificate, error) {
	if dir == "" {
		return nil, nil
	}
	ca, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	if errors.Is(err, fs.ErrNotExist) {
		if names, listErr := fs.Glob(os.DirFS(dir), "[^.]*"); listErr == nil && len(names) == 0 {
			_, err = os.Stat(dir)
		}
		return nil, err
	}
	return &ca, err
}

// resume takes over from the agent that ran before.
func (a *agent) resume(ctx context.Context) error {
	var desired []node.Sandbox
	for _, at := range a.attachments.all() {
		desired = append(desired, at.sandbox())
		a.podsOf(at.Pod.Namespace)
		a.work.Add(at.Pod)
	}
	for _, namespace := range a.settings.namespaces {
		a.podsOf(namespace)
	}
	if _, err := a.node.Sync(ctx, desired); err != nil {
		return err
	}
	return nodeflags.WriteCA(a.settings.caOut, a.node)
}

// podsOf watches only this node's pods, and only in the namespaces that have
// sandboxes. So the agent needs no permission for the others.
func (a *agent) podsOf(namespace string) *kube.Cache {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.pods[namespace] == nil {
		a.pods[namespace] = a.client.NewCache(kube.Query{
			Resource: kube.Pods, Namespace: namespace, Fields: fields.OneTermEqualSelector("spec.nodeName", a.settings.nodeName).String(),
			Omit: [][]string{{"metadata", "managedFields"}, {"spec", "containers"}, {"spec", "initContainers"}},
			OnChange: func(pod *unstructured.Unstructured) {
				a.work.Add(podKey{namespace, pod.GetName()})
				a.podChanged.Notify()
			},
		})
		go a.pods[namespace].Run(a.running)
	}
	return a.pods[namespace]
}

// loadCeiling keeps the current ceiling if the file is not valid.
func (a *agent) loadCeiling() (err error) {
	var ceiling network.Config
	if path := a.settings.ceiling; path != "" {
		if ceiling, err = policyfile.ReadCeiling(path, kube.Profile()); err != nil {
			return fmt.Errorf("-ceiling %s: %w", path, err)
		}
	}
	a.ceiling.Store(&ceiling)
	return nil
}

// recheck looks at every pod after a new ceiling, and also now and then, because no
// watch reports a link that has gone or has gained a program.
func (a *agent) recheck(ctx context.Context, hangups <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Minute):
		case <-hangups:
			if err := a.loadCeiling(); err != nil {
				slog.Error("the ceiling has not changed", "err", err)
			}
		}
		for _, at := range a.attachments.all() {
			a.work.Add(at.Pod)
		}
	}
}

// listenForPlugin replaces any earlier socket. A second agent does not get this far, because it cannot start a node.
func listenForPlugin() (net.Listener, error) {
	if err := removeFile(socketPath); err != nil {
		return nil, err
	}
	defer syscall.Umask(syscall.Umask(0o077)) // only root may connect
	return net.Listen("unix", socketPath)
}

func serve(ctx context.Context, server *http.Server, listener net.Listener) error {
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
