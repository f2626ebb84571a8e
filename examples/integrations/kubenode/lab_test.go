//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// The tests run on a real Kubernetes node, which testdata/kube-node starts once, in
// namespaces of its own. TestMain runs the test binary again on that node.

const (
	// labVariable names the folder of the programs and logs. It is set only on the node.
	labVariable = "E2BNET_KUBE_LAB"
	labState    = "/run/kube-node"
)

var whyNoLab string

func TestMain(m *testing.M) {
	flag.Parse()
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		_ = os.Setenv("PATH", assets+":"+os.Getenv("PATH")+":/usr/sbin")
	}
	if os.Getenv(labVariable) == "" {
		if whyNoLab = missingForLab(); whyNoLab == "" {
			os.Exit(runOnNode())
		}
	}
	os.Exit(m.Run())
}

func missingForLab() string {
	if testing.Short() {
		return "-short starts no Kubernetes node"
	}
	if os.Getuid() != 0 {
		return "a Kubernetes node needs root"
	}
	for _, program := range strings.Fields(`etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl
		containerd ctr runc busybox ip iptables openssl gcc /usr/lib/cni/ptp`) {
		if _, err := exec.LookPath(program); err != nil {
			return "a Kubernetes node needs " + program
		}
	}
	return ""
}

func requireLab(t testing.TB) (folder string) {
	t.Helper()
	if whyNoLab != "" {
		testenv.Missing(t, whyNoLab)
	}
	return os.Getenv(labVariable)
}

func runOnNode() int {
	folder, err := os.MkdirTemp("", "kubenode")
	if err == nil {
		err = buildPrograms(folder)
	}
	if err == nil {
		node := exec.Command("testdata/kube-node", append([]string{folder}, os.Args...)...)
		node.Env = append(os.Environ(), labVariable+"="+folder, "KUBE_NODE_IMAGES="+filepath.Join(folder, "images"))
		node.Stdout, node.Stderr = os.Stdout, os.Stderr
		err = node.Run()
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%v; the node's logs are in %s\n", err, folder)
		return 1
	}
	_ = os.RemoveAll(folder)
	return 0
}

// buildPrograms links statically, as the images have no C library. Turning cgo off
// would do too, but would compile client-go once more.
func buildPrograms(folder string) (err error) {
	for program, source := range map[string]string{"images/kubenode/kubenode": ".", "images/probe/probe": "./testdata/probe", "kubehost": "../kubehost"} {
		build := exec.Command("go", "build", "-race=false", "-ldflags=-s -linkmode=external -extldflags=-static", "-o", filepath.Join(folder, program), source)
		if output, failure := build.CombinedOutput(); failure != nil {
			err = errors.Join(err, fmt.Errorf("build %s: %w\n%s", source, failure, output))
		}
	}
	return err
}
