package nftables

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"runtime"
	"strings"

	"github.com/e2bnet/e2bnet/internal/sbin"
)

func nft(ctx context.Context, input string, args ...string) ([]byte, error) {
	if runtime.GOOS != "linux" {
		return nil, errNotLinux
	}
	path, err := sbin.LookPath("nft")
	if err != nil {
		return nil, err
	}
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaint
	output, err := cmd.Output()
	switch {
	case err == nil:
		return output, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	}
	first, _, _ := strings.Cut(complaint.String(), "\n")
	if strings.Contains(first, "not permitted") {
		first += " (the process needs CAP_NET_ADMIN)"
	}
	return nil, fmt.Errorf("nft: %w: %s", err, first)
}

// transact runs each script as one transaction, until one fails.
func transact(ctx context.Context, scripts ...string) error {
	for _, script := range scripts {
		if _, err := nft(ctx, script, "--file", "-"); err != nil {
			return err
		}
	}
	return nil
}

// object is one item of a listing. At most one field is set.
type object struct {
	Chain struct{ Table, Name string }
	Set   struct {
		Table, Name string
		Elem        []struct {
			Elem struct {
				Val     string
				Counter struct{ Packets uint64 }
			}
		}
	}
}

func list(ctx context.Context, args ...string) ([]object, error) {
	output, err := nft(ctx, "", append([]string{"--json"}, args...)...)
	if err != nil {
		return nil, err
	}
	var listing struct{ Nftables []object }
	if err := json.Unmarshal(output, &listing); err != nil {
		return nil, fmt.Errorf("read the output of nft: %w", err)
	}
	return listing.Nftables, nil
}

// hasSharedRules reports whether the table is surely there, and has not been flushed.
func (o Options) hasSharedRules(ctx context.Context) bool {
	listing, err := nft(ctx, "", "--terse", fmt.Sprintf("list chain inet %s forward", o.Table))
	return err == nil && bytes.Contains(listing, []byte("@"+outMap))
}

// interfacesInTable returns each interface that the kernel holds anything for,
// with the names of its sets.
func (o Options) interfacesInTable(ctx context.Context) (map[string][]string, error) {
	chains, err := list(ctx, "list chains inet")
	if err != nil {
		return nil, err
	}
	sets, err := list(ctx, "--terse", "list sets inet")
	if err != nil {
		return nil, err
	}
	found := map[string][]string{}
	for _, item := range chains {
		iface, ok := strings.CutPrefix(item.Chain.Name, chainName(outMap, ""))
		if ok && item.Chain.Table == o.Table && isName(iface, maxInterfaceName) {
			found[iface] = nil
		}
	}
	for _, item := range sets {
		if iface, ok := interfaceOfSet(item.Set.Name); ok && item.Set.Table == o.Table {
			found[iface] = append(found[iface], item.Set.Name)
		}
	}
	return found, nil
}
