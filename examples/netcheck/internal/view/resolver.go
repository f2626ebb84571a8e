// Package view works out the files and variables that differ for a command under "netcheck run".
package view

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
	"github.com/e2bnet/e2bnet/examples/netcheck/internal/enforce"
	"github.com/e2bnet/e2bnet/network"
)

const resolvConf, hostsFile, nsswitchConf = "/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"

// Resolver returns how the machine looks names up, and the files that send all the
// command's lookups to the DNS filter. The names in services are left to the filter too.
func Resolver(services []string) (dns enforce.DNS, files []confine.File) {
	const maxServers = 3 // as in libc
	for _, fields := range readFields(resolvConf) {
		switch addr, err := netip.ParseAddr(fields[1]); {
		case fields[0] == "nameserver" && err == nil && len(dns.Servers) < maxServers:
			dns.Servers = append(dns.Servers, netip.AddrPortFrom(addr, 53))
		case fields[0] == "search" || fields[0] == "domain":
			dns.Search = nil
			for _, domain := range fields[1:] {
				dns.Search = append(dns.Search, network.NormalizeHost(domain))
			}
		}
	}
	if dns.Servers == nil {
		dns.Servers = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:53")}
	}
	// With no "ndots", a full name is tried as it is first.
	conf := fmt.Sprintln("nameserver", enforce.Nameserver)
	if dns.Search = slices.DeleteFunc(dns.Search, func(domain string) bool { return domain == "" }); len(dns.Search) > 0 {
		conf += fmt.Sprintln("search", strings.Join(dns.Search, " "))
	}
	var hosts string
	hosts, dns.Hosts = splitHosts(services)
	files = slices.Concat(replace(resolvConf, conf), replace(hostsFile, hosts))
	// Other sources ask a daemon, and some end the search when they find nothing.
	const plainSources = "hosts: files dns"
	text, _ := os.ReadFile(nsswitchConf)
	line := regexp.MustCompile(`(?m)^[ \t]*hosts:.*`)
	if sources := strings.Fields(string(line.Find(text))); len(sources) > 0 && strings.Join(sources, " ") != plainSources {
		files = append(files, replace(nsswitchConf, line.ReplaceAllString(string(text), plainSources))...)
	}
	return dns, files
}

// splitHosts separates the lines for the command itself from the names of other machines.
func splitHosts(services []string) (own string, others map[string][]netip.Addr) {
	var text strings.Builder
	others = map[string][]netip.Addr{}
	hostname, _ := os.Hostname()
	var named []string
	for _, fields := range readFields(hostsFile) {
		addr, err := netip.ParseAddr(fields[0])
		names := slices.DeleteFunc(fields[1:], func(name string) bool { return slices.Contains(services, network.NormalizeHost(name)) })
		switch {
		case err != nil || len(names) == 0:
		case addr.IsGlobalUnicast() && !strings.HasPrefix(names[0], "ip6-") && !slices.Contains(names, hostname):
			for _, name := range names {
				others[network.NormalizeHost(name)] = append(others[network.NormalizeHost(name)], addr)
			}
		case !slices.Contains(names, hostname) || addr.IsLoopback():
			fmt.Fprintln(&text, addr, strings.Join(names, " "))
			named = append(named, names...)
		}
	}
	for _, name := range []string{"localhost", hostname} {
		if !slices.Contains(named, name) {
			fmt.Fprintln(&text, "127.0.0.1", name)
		}
	}
	return text.String(), others
}

// readFields returns the lines of a system file that have two words or more.
func readFields(path string) (lines [][]string) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(line); len(fields) > 1 {
			lines = append(lines, fields)
		}
	}
	return lines
}

// replace returns nothing for a file that the machine lacks, since a mount needs a target.
func replace(path, content string) []confine.File {
	if _, err := os.Lstat(path); err != nil {
		return nil
	}
	return []confine.File{{Path: path, Content: []byte(content), Mode: 0o644}}
}
