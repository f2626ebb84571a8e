package nftables

import (
	"context"
	"fmt"
)

// Counters are the kernel's decisions on what one sandbox has sent since it was
// attached. They leave out what goes to the Gateway, and replies to ingress.
type Counters struct {
	Allowed Count `json:"allowed"`
	Denied  Count `json:"denied"`
}

// Count is an amount of traffic. With segmentation offload, one packet here may
// be many on the wire.
type Count struct {
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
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

func (f *Firewall) counts(ctx context.Context, set string) (byInterface map[string]Count, err error) {
	listing, err := list(ctx, fmt.Sprintf("list set inet %s %s", f.options.Table, set))
	byInterface = map[string]Count{}
	for _, item := range listing {
		for _, element := range item.Set.Elem {
			byInterface[element.Elem.Val] = Count(element.Elem.Counter)
		}
	}
	return byInterface, err
}
