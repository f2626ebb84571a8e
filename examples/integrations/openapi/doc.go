// Package openapi checks, in its tests, requests and responses against two OpenAPI
// documents: this library's own docs/openapi.yaml, and E2B's. The second is not in
// this repository: save spec/openapi.yml of e2b-dev/infra as e2b-openapi.yml in
// $E2BNET_REFERENCE_DIR.
package openapi
