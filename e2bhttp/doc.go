// Package e2bhttp speaks E2B's HTTP API, so that the official SDKs work against
// your platform. Take as much of it as you need:
//
//   - [NewHandler] serves every route, over a sandbox.Service.
//   - [NetworkHandler] serves PUT /sandboxes/{id}/network alone, over records
//     of your own.
//   - [DecodeCreate], [DecodeUpdate], [NetworkInfo] and [AsError] are the same
//     work as plain functions, for handlers of any signature.
package e2bhttp
