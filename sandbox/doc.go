// Package sandbox keeps the records of sandboxes and a platform's runtime in
// step, across races, crashes and replicas.
//
// A host gives a [Service] a [Store] for the records and a [Runtime] that runs
// sandboxes, and calls [Service.Reconcile] on a ticker. A host with records of
// its own needs only [Retry], and [Queue] if many write to one record.
//
// Every change is recorded before the Runtime hears of it, and carries a
// deadline or a generation. So whatever a crash interrupts, Reconcile can see
// and finish.
package sandbox
