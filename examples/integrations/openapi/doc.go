// Package openapi checks, in its tests, the Go SDK's requests and the server's
// responses against E2B's OpenAPI document. That is not in this repository: save
// spec/openapi.yml of e2b-dev/infra as e2b-openapi.yml in $E2BNET_REFERENCE_DIR.
package openapi
