//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"
)

const (
	pluginType = "e2bnet"
	runDir     = "/run/e2bnet"
	socketPath = runDir + "/agent.sock"
)

var errAgentDown = errors.New("the kubenode agent does not respond")

// pluginConfig is the plugin's element of a CNI configuration list.
type pluginConfig struct {
	types.NetConf
	Namespaces []string `json:"namespaces"`
}

// call is what the plugin sends to the agent.
type call struct {
	ContainerID string `json:"containerID"`
	Pod         podKey `json:"pod"`
	PodUID      string `json:"podUID"`
	// Interfaces are those that the earlier plugins made outside the pod.
	Interfaces []string     `json:"interfaces"`
	Addrs      []netip.Addr `json:"addrs"`
}

func runPlugin() {
	skel.PluginMainFuncs(skel.CNIFuncs{Add: cniAdd, Del: cniDel, Check: cniCheck}, version.VersionsStartingFrom("0.3.0"), "CNI plugin "+pluginType)
}

// cniAdd fails unless the agent has confined the pod, and the runtime then starts no container.
func cniAdd(args *skel.CmdArgs) error {
	config, c, err := parseCall(args)
	if err != nil {
		return err
	}
	if config.PrevResult == nil {
		return fmt.Errorf("no plugin has made the pod's interface; put %s last in the list of plugins", pluginType)
	}
	if slices.Contains(config.Namespaces, c.Pod.Namespace) {
		if err := c.locate(config.PrevResult); err != nil {
			return err
		}
		if err := c.send("add"); err != nil {
			return err
		}
	}
	return types.PrintResult(config.PrevResult, config.CNIVersion)
}

// cniDel lets a pod end while the agent is down. The agent later finds the interface gone.
func cniDel(args *skel.CmdArgs) error {
	if config, c, err := parseCall(args); err == nil && slices.Contains(config.Namespaces, c.Pod.Namespace) {
		if err := c.send("del"); !errors.Is(err, errAgentDown) {
			return err
		}
	}
	return nil
}

func cniCheck(args *skel.CmdArgs) error {
	config, c, err := parseCall(args)
	if err != nil || !slices.Contains(config.Namespaces, c.Pod.Namespace) {
		return err
	}
	return c.send("check")
}

func parseCall(args *skel.CmdArgs) (config pluginConfig, c call, err error) {
	if err := json.Unmarshal(args.StdinData, &config); err != nil {
		return config, c, fmt.Errorf("the configuration of %s: %w", pluginType, err)
	}
	// A misspelled key or name would otherwise leave every pod open.
	if err := checkNamespaces(config.Namespaces); err != nil {
		return config, c, fmt.Errorf(`"namespaces" in the configuration of %s: %w`, pluginType, err)
	}
	values := map[string]string{}
	for pair := range strings.SplitSeq(args.Args, ";") {
		key, value, _ := strings.Cut(pair, "=")
		values[key] = value
	}
	c = call{ContainerID: args.ContainerID, Pod: podKey{values["K8S_POD_NAMESPACE"], values["K8S_POD_NAME"]}, PodUID: values["K8S_POD_UID"]}
	err = version.ParsePrevResult(&config.NetConf)
	return config, c, err
}

func (c *call) locate(previous types.Result) error {
	result, err := current.GetResult(previous)
	if err != nil {
		return err
	}
	for _, link := range result.Interfaces {
		if link.Sandbox == "" {
			c.Interfaces = append(c.Interfaces, link.Name)
		}
	}
	for _, ip := range result.IPs {
		addr, _ := netip.AddrFromSlice(ip.Address.IP)
		c.Addrs = append(c.Addrs, addr.Unmap())
	}
	return nil
}

func (c *call) send(command string) error {
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	client := http.Client{Timeout: 2 * callTimeout, Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socketPath)
	}}}
	response, err := client.Post("http://agent/"+command, "application/json", bytes.NewReader(body))
	if err != nil {
		return fmt.Errorf("%w, so the pod cannot be confined: %w", errAgentDown, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		cause, _ := io.ReadAll(response.Body)
		return errors.New(strings.TrimSpace(string(cause)))
	}
	return nil
}

// callTimeout limits the agent's work on one call.
const callTimeout = 15 * time.Second

// pluginServer is the agent's side of send.
func (a *agent) pluginServer() *http.Server {
	mux := http.NewServeMux()
	for command, serve := range map[string]func(context.Context, call) error{"add": a.add, "del": a.del, "check": a.check} {
		mux.HandleFunc("POST /"+command, func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
			defer cancel()
			var c call
			err := json.NewDecoder(r.Body).Decode(&c)
			if err == nil {
				err = serve(ctx, c)
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			w.WriteHeader(http.StatusNoContent)
		})
	}
	return &http.Server{Handler: mux, ReadTimeout: callTimeout}
}
