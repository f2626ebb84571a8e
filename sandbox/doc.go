// Package sandbox keeps the records of sandboxes and a platform's runtime in
// agreement, across races, crashes and replicas.
//
// A host gives a [Service] a [Store] for the records and a [Runtime] that runs
// sandboxes, and starts [Service.Run]. A host with records of
// its own needs only [Retry], and [Queue] if many write to one record.
//
// Every change is recorded before the Runtime is called, and has a
// deadline or a generation. So whatever a crash interrupts, Run or
// [Service.Reconcile] can find and finish.
package sandbox
