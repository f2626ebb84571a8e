package network

// Counterexample returns the destination that CheckCeiling gives for an entry of
// c's allowOut, and how its message writes that.
func (p Profile) Counterexample(c, ceiling Config, index int) (d Destination, text string, found bool) {
	x, err := p.intersectionOf(c, ceiling)
	if err != nil {
		panic(err)
	}
	for _, e := range x.above {
		if e.list == "allowOut" && e.entry.index == index {
			return e.denied, x.limit.describe(e.denied, e.entry), true
		}
	}
	return Destination{}, "", false
}
