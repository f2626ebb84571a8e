//go:build linux

package main

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

// These pods are in a namespace that kubenode leaves alone.

// startRouter asks for frequent syncs, because with both families one sync does not always
// take effect, and by default the next comes five minutes later.
func (c cluster) startRouter(args ...string) {
	c.background(testenv.Program(c, "kube-router"), append(args, "--kubeconfig", labState+"/kubeconfig", "--hostname-override=node",
		"--run-router=false", "--run-service-proxy=false", "--enable-cni=false", "--iptables-sync-period=5s", "--service-cluster-ip-range=10.96.0.0/24")...)
}

// requireAgreement applies a NetworkPolicy for each body in turn, and waits until allows agrees
// with Decide on every target. Each body must change a verdict of the one before.
func (c cluster) requireAgreement(profile network.Profile, o kubepolicy.Options, bodies, targets []string, allows func(target netip.AddrPort) bool) {
	for _, body := range bodies {
		u, err := profile.ParseUpdate([]byte(body))
		require.NoError(c, err)
		policy, err := profile.Compile(network.Config{Egress: u.Egress})
		require.NoError(c, err)
		object, err := kubepolicy.NetworkPolicy.Render(policy, o)
		require.NoError(c, err)
		c.kubectl(string(object), "apply", "-f", "-")
		c.await("kube-router agrees with "+body, func() bool {
			return !slices.ContainsFunc(targets, func(text string) bool {
				target := netip.MustParseAddrPort(text)
				return allows(target) != policy.Decide(network.Destination{Addr: target}).Allowed
			})
		})
	}
	c.kubectl("", "delete", "networkpolicy", o.Name)
}

// kube-router 2.1.0 fills its IPv6 sets, but gives them other names in its rules, and so filters
// no IPv6 packet. This test therefore asks the kernel what the sets match.
func TestKubeRoutersIPv6SetsAgreeWithNetworkPolicies(t *testing.T) {
	c := newCluster(t)
	c.startRouter("--enable-ipv6", "--service-cluster-ip-range=fd00:96::/112")
	c.requireAgreement(kubepolicy.NetworkPolicy.Profile(), kubepolicy.Options{Name: "sets", PodLabels: map[string]string{"app": "none"}},
		[]string{`{}`, `{"denyOut":["2001:db8::/112","203.0.113.0/24"],"allowOut":["2001:db8::8"]}`, allowOnly("2001:db8::7", "fd00::/64"), allowOnly("::/0")},
		strings.Fields(`[2001:db8::7]:7 [2001:db8::8]:7 [2001:db8::1:0]:7 [fd00::1]:7 [fc00::1]:7 [fe80::1]:7 [64:ff9b::203.0.113.7]:7 [64:ff9b::10.0.0.1]:7`),
		func(target netip.AddrPort) bool {
			names, err := exec.Command("ipset", "list", "-name").Output()
			require.NoError(t, err)
			return slices.ContainsFunc(strings.Fields(string(names)), func(set string) bool {
				return strings.HasPrefix(set, "inet6:KUBE-DST-") && exec.Command("ipset", "test", set, target.Addr().String()).Run() == nil
			})
		})
}

// This test corrects those names on their way to the kernel. It also lets ICMPv6 reach the node,
// because that version would filter a pod's neighbor discovery like any other traffic.
func TestKubeRouterAgreesWithNetworkPoliciesOverIPv6(t *testing.T) {
	c := newCluster(t)
	restore, folder := testenv.Program(t, "ip6tables-restore"), t.TempDir()
	script := "#!/bin/sh\nsed -e 's/--match-set KUBE-/--match-set inet6:KUBE-/g' " +
		"-e '/^COMMIT/i -I KUBE-ROUTER-INPUT -p ipv6-icmp -j ACCEPT' | '" + restore + "' \"$@\"\n"
	require.NoError(t, os.WriteFile(filepath.Join(folder, "ip6tables-restore"), []byte(script), 0o755))
	t.Setenv("PATH", folder+":"+os.Getenv("PATH"))
	c.startRouter("--enable-ipv6", "--service-cluster-ip-range=fd00:96::/112")
	p := c.startPod("routed6", podSpec{namespace: "default", metadata: `"labels":{"app":"routed6"},`})
	reaches := func(target netip.AddrPort) bool {
		// Otherwise the result would depend on when the node's entry for the pod expires.
		require.NoError(t, exec.Command("ip", "-6", "neighbor", "flush", "all").Run())
		_, ok := p.try("dial", "tcp", target.String())
		return ok
	}
	targets := strings.Fields(`[2001:db8::7]:7 [2001:db8::8]:7 [2001:db8::1:0]:7 [fd00::1]:7`)
	for _, target := range targets {
		c.await("a pod with no policy reaches "+target, func() bool { return reaches(netip.MustParseAddrPort(target)) })
	}
	// Each policy has its own name: with one name for all, that version sometimes missed a change.
	for i, body := range []string{`{}`, denyAll, `{"denyOut":["2001:db8::/112"],"allowOut":["2001:db8::8"]}`, allowOnly("2001:db8::7", "fd00::/64")} {
		options := kubepolicy.Options{Name: "routed6-" + strconv.Itoa(i), PodLabels: map[string]string{"app": "routed6"}}
		c.requireAgreement(kubepolicy.NetworkPolicy.Profile(), options, []string{body}, targets, reaches)
	}
}

func TestKubeRouterAgreesWithNetworkPoliciesOverIPv4(t *testing.T) {
	c := newCluster(t)
	c.startRouter()
	c.createPod("resolver", podSpec{namespace: "default", metadata: `"labels":{"app":"dns"},`, script: "httpd -p 8053; httpd -f -p 53"})
	c.kubectl(`{"apiVersion":"v1","kind":"Service","metadata":{"name":"dns"},
		"spec":{"clusterIP":"10.96.0.53","selector":{"app":"dns"},"ports":[{"name":"a","port":53},{"name":"b","port":8053}]}}`, "create", "-f", "-")
	p := c.startPod("routed", podSpec{namespace: "default", metadata: `"labels":{"app":"routed"},`})
	reaches := func(target netip.AddrPort) bool { _, ok := p.try("dial", "tcp", target.String()); return ok }
	targets := strings.Fields(`203.0.113.7:7 203.0.113.7:80 203.0.113.8:7 203.0.113.200:7 10.0.0.1:7 10.96.0.53:53 10.96.0.53:8053`)
	for _, target := range targets {
		c.await("a pod with no policy reaches "+target, func() bool { return reaches(netip.MustParseAddrPort(target)) })
	}

	profile := kubepolicy.NetworkPolicy.Profile()
	profile.Features |= network.FeaturePorts
	profile.DefaultDNSServers = []netip.Addr{netip.MustParseAddr("10.96.0.53")}
	options := kubepolicy.Options{
		Name: "routed", PodLabels: map[string]string{"app": "routed"},
		Resolver: kubepolicy.Pods{Namespace: "default", Labels: map[string]string{"app": "dns"}},
	}
	c.requireAgreement(profile, options, []string{
		`{}`, denyAll, `{"denyOut":["203.0.113.0/25"],"allowOut":["203.0.113.8"]}`, allowOnly("203.0.113.7:80", "203.0.113.128/25", "10.0.0.0/24"),
	}, targets, reaches)
}
