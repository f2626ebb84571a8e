// Package network is E2B's network model: what a sandbox may reach, and who
// may reach it. It does no I/O, reads no clock and starts no goroutine.
//
// A [Profile] says what a platform enforces. It turns request bodies into a
// [Config] or an [Update], refusing what it cannot enforce. [Profile.Admit] applies
// an update under a ceiling, and gives the Config to store and its [Policy], which
// decides each connection and says why.
//
//	update, err := profile.ParseUpdate(putBody)
//	admitted, err := profile.Admit(stored, update, ceiling, time.Now())
//	stored = admitted.Requested
//	decision := admitted.Policy.Decide(destination)
//
// The rules for new requests are in the Parse and Admit methods and in [Config.Replace].
// [Profile.Compile] and [Profile.Readmit] do not apply them, so a stored Config stays valid.
//
// The types hide their secrets from fmt and slog. Their JSON is the stored form,
// and holds secrets in plain text: do not log it.
package network
