package nftables

import "context"

// Counters are the kernel's decisions on one sandbox's traffic since it was
// attached. Allowed and Denied leave out what goes to the Gateway.
type Counters struct {
	// Allowed counts flows: a connection or an exchange of datagrams is one.
	Allowed uint64 `json:"allowed"`
	// Denied counts packets: a refused connection is one.
	Denied uint64 `json:"denied"`
	// Limited counts the packets, in either direction, that were over one of the
	// limits in Options.
	Limited uint64 `json:"limited,omitzero"`
}

// Counters returns those of every attached sandbox, by ID. They survive updates
// and restarts.
func (f *Firewall) Counters(ctx context.Context) (map[string]Counters, error) {
	counters, attachments := map[string]Counters{}, f.attachments()
	err := context.Cause(ctx)
	if len(attachments) > 0 {
		err = f.use(ctx, shared, func(c *connection) (err error) {
			if !c.isIntact() {
				return errDamaged
			}
			bySet := map[string]map[string]count{}
			for _, name := range counterSets {
				if bySet[name], err = c.counts(c.table.name, name); err != nil {
					return err
				}
			}
			for _, a := range attachments {
				counters[a.id] = Counters{
					Allowed: bySet[allowedCounts][a.iface].packets,
					Denied:  bySet[deniedCounts][a.iface].packets,
					Limited: bySet[limitedCounts][a.iface].packets,
				}
			}
			return nil
		})
	}
	if err != nil {
		return nil, describe("read counters", err)
	}
	return counters, nil
}
