// Package connlog keeps a log of what each sandbox reached and was denied, and
// turns a log into an allow list.
//
// On a node, enforcers write to a [Recorder]. The API reads a [Log] through a
// [Reader]. [Suggest] and [Preview] are pure functions, and need neither.
//
// The guest chooses the names and paths in its log. Show a suggestion to a person
// before you apply it.
package connlog
