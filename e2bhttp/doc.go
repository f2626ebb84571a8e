// Package e2bhttp implements E2B's HTTP API, so that the official SDKs work
// against your platform. Use as much of it as you need:
//
//   - [NewHandler] serves every route, backed by a sandbox.Service.
//   - [NetworkHandler] serves only /sandboxes/{id}/network and the routes under
//     it, backed by your own records.
//   - [DecodeCreate], [DecodeUpdate], [NetworkInfo] and [AsError] do the same
//     work as plain functions, for handlers of any signature.
package e2bhttp
