package network

// Counterexample returns the destination that CheckCeiling gives for an entry of
// c's allowOut, and how its message writes that.
func (p Profile) Counterexample(c, ceiling Config, index int) (d Destination, text string, found bool) {
	own, limit, err := p.parseWithCeiling(c, ceiling)
	if err != nil {
		panic(err)
	}
	for _, entries := range [][]entry{own.allow, own.ports, own.names} {
		for _, e := range entries {
			if d, found := newSearch(own, limit).find(e); found && e.index == index {
				return d, limit.describe(d, e), true
			}
		}
	}
	return Destination{}, "", false
}
