// Package network is E2B's network model: what a sandbox may reach, and who
// may reach it. It does no I/O, reads no clock and starts no goroutine.
//
// A [Profile] says what a platform enforces. It turns request bodies into a
// [Config] or an [Update], refusing what it cannot enforce, and compiles a
// Config to a [Policy], which decides each connection and says why.
//
//	config, err := profile.ParseCreate(createBody)
//	update, err := profile.ParseUpdate(putBody)
//	config, err = config.Replace(update)
//	policy, err := profile.Compile(config)
//	decision := policy.Decide(destination)
//
// The types hide their secrets from fmt and slog. Their JSON is the stored
// form and holds secrets in plain text: do not log it, and do not give slog's JSON
// handler a struct, map or slice of your own that contains them.
package network
