//go:build linux

// Kubenode enforces E2B's network model on the pods of a Kubernetes node, from each
// pod's first packet. The container runtime runs it as the chained CNI plugin
// e2bnet, which asks "kubenode agent" over a Unix socket. See docs/platforms.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/examples/internal/nodeflags"
	"github.com/e2bnet/e2bnet/network/node"
)

// settings is the agent's command line.
type settings struct {
	node                 node.Options
	nodeName, kubeconfig string
	prefix               kube.Prefix
	ceiling              string
	caOut, caDir         string
	logPort              int
	installer
}

func main() {
	if os.Getenv("CNI_COMMAND") != "" {
		runPlugin()
		return
	}
	var s settings
	flags := s.flags()
	if len(os.Args) < 2 || os.Args[1] != "agent" {
		flags.Usage()
		os.Exit(2)
	}
	if _ = flags.Parse(os.Args[2:]); flags.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "kubenode: unexpected argument %q; the agent takes only flags, which -h lists\n", flags.Arg(0))
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal kills the process immediately
	if err := runAgent(ctx, s); err != nil {
		fmt.Fprintln(os.Stderr, "kubenode:", err)
		os.Exit(1)
	}
}

func (s *settings) flags() *flag.FlagSet {
	flags := flag.NewFlagSet("kubenode agent", flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprint(flags.Output(), "Kubenode enforces the networks of a node's sandbox pods.\n\nUsage: kubenode agent -node NAME [flags]\n")
		flags.PrintDefaults()
	}
	flags.StringVar(&s.nodeName, "node", "", "the `name` of this node in Kubernetes (required)")
	flags.StringVar(&s.kubeconfig, "kubeconfig", "", "the cluster's `file` (default: as for kubectl, or else the pod's account)")
	flags.StringVar((*string)(&s.prefix), "prefix", string(kube.PlainPrefix), "the `start` of the names of labels and annotations; with OpenKruise, give "+string(kube.SandboxPrefix))
	flags.StringVar(&s.ceiling, "ceiling", "", "a policy `file` with the most that any pod may reach; SIGHUP reads it again")
	flags.StringVar(&s.caOut, "ca-out", "", "the `file` to write the certificate to that pods must trust for header rules and request entries")
	flags.StringVar(&s.caDir, "ca", "", "a `folder` with tls.crt and tls.key, the CA of all nodes (default, also for an empty folder: a CA of this node's own)")
	flags.IntVar(&s.logPort, "log-port", 15443, "the TCP `port` that serves the connection logs")
	nodeflags.Register(flags, &s.node)
	flags.Func("block", "a `range` that no pod may reach, such as the public addresses of the cluster's pods and nodes; it may be repeated", addRanges(&s.node.Profile.Block))
	flags.Func("allow-from", "a `range` that may connect to pods, as the node always can; it may be repeated", addRanges(&s.node.Firewall.InboundSources))
	flags.Func("namespaces", "install the CNI plugin, for the pods of these comma-separated `names`", s.setNamespaces)
	flags.BoolVar(&s.remove, "remove", false, "remove the CNI plugin instead; pods that are running keep their networks")
	flags.StringVar(&s.binDir, "cni-bin", "/opt/cni/bin", "the `folder` of the node's CNI plugins")
	flags.StringVar(&s.confDir, "cni-conf", "/etc/cni/net.d", "the `folder` of the node's CNI configuration")
	return flags
}

func splitList(list string) []string {
	return strings.Fields(strings.ReplaceAll(list, ",", " "))
}

func addRanges(to *[]netip.Prefix) func(string) error {
	return func(list string) error {
		for _, text := range splitList(list) {
			prefix, err := netip.ParsePrefix(text)
			if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
				prefix, err = addr.Prefix(addr.BitLen())
			}
			if err != nil {
				return errors.New("write an address or a range, such as 10.244.0.0/16")
			}
			*to = append(*to, prefix.Masked())
		}
		return nil
	}
}
