package nftables

import (
	"context"
	"fmt"
)

// Counters are the kernel's decisions on what one sandbox has sent since it was
// attached. They leave out what goes to the Gateway.
type Counters struct {
	// Allowed counts flows: a connection or an exchange of datagrams is one.
	Allowed uint64 `json:"allowed"`
	// Denied counts packets: a refused connection is one.
	Denied uint64 `json:"denied"`
}

// Counters returns those of every attached sandbox, by ID. They survive updates
// and restarts.
func (f *Firewall) Counters(ctx context.Context) (map[string]Counters, error) {
	counters := map[string]Counters{}
	err := f.do(ctx, "read counters", func() error {
		if len(f.attached) == 0 {
			return nil
		}
		allowed, err := f.counts(ctx, allowedCounts)
		if err != nil {
			return err
		}
		denied, err := f.counts(ctx, deniedCounts)
		for id, a := range f.attached {
			counters[id] = Counters{Allowed: allowed[a.Interface], Denied: denied[a.Interface]}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return counters, nil
}

func (f *Firewall) counts(ctx context.Context, set string) (byInterface map[string]uint64, err error) {
	listing, err := list(ctx, fmt.Sprintf("list set inet %s %s", f.options.Table, set))
	byInterface = map[string]uint64{}
	for _, item := range listing {
		for _, element := range item.Set.Elem {
			byInterface[element.Elem.Val] = element.Elem.Counter.Packets
		}
	}
	return byInterface, err
}
