// Package routers shows, in its tests, the single handler and the whole API
// mounted in gin, chi and net/http.
package routers
