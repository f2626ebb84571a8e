package sandbox

import "slices"

// roundRobin is a queue of jobs that serves one job of each owner in turn.
type roundRobin struct {
	owners  []string // in the order of their next turn
	byOwner map[string][]*job
}

func (r *roundRobin) push(j *job) {
	if r.byOwner == nil {
		r.byOwner = map[string][]*job{}
	}
	if len(r.byOwner[j.owner]) == 0 {
		r.owners = append(r.owners, j.owner)
	}
	r.byOwner[j.owner] = append(r.byOwner[j.owner], j)
}

// pop removes and returns the next job of an eligible owner, or nil.
func (r *roundRobin) pop(eligible func(owner string) bool) *job {
	i := slices.IndexFunc(r.owners, eligible)
	if i < 0 {
		return nil
	}
	owner := r.owners[i]
	copy(r.owners[1:], r.owners[:i]) // the owners that were skipped keep their turn
	r.owners = r.owners[1:]
	jobs := r.byOwner[owner]
	if len(jobs) == 1 {
		delete(r.byOwner, owner)
	} else {
		r.byOwner[owner], r.owners = jobs[1:], append(r.owners, owner)
	}
	return jobs[0]
}

// removeBatch removes and returns the jobs of b.
func (r *roundRobin) removeBatch(b *batch) (removed []*job) {
	old := *r
	*r = roundRobin{}
	for _, owner := range old.owners {
		for _, j := range old.byOwner[owner] {
			if j.batch == b {
				removed = append(removed, j)
			} else {
				r.push(j)
			}
		}
	}
	return removed
}
