package e2bhttp

import (
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func sandboxRoutes() []route {
	return []route{
		newRoute("PUT /sandboxes/{sandboxID}/network", updateWith(network.Profile.ParseUpdate)),
		newRoute("PATCH /sandboxes/{sandboxID}/network", updateWith(network.Profile.ParsePatch)),
		newRoute("GET /sandboxes/{sandboxID}", (*Handler).get),
		newRoute("DELETE /sandboxes/{sandboxID}", (*Handler).kill),
		newRoute("POST /sandboxes", (*Handler).createV1),
		newRoute("POST /v2/sandboxes", (*Handler).createV2),
		newRoute("GET /sandboxes", (*Handler).listV1),
		newRoute("GET /v2/sandboxes", (*Handler).listV2),
		newRoute("POST /sandboxes/{sandboxID}/network/explain", (*Handler).explain),
		newRoute("GET /sandboxes/{sandboxID}/network/log", (*Handler).serveLog),
		newRoute("GET /sandboxes/{sandboxID}/network/suggestion", (*Handler).serveSuggestion),
		newRoute("POST /sandboxes/{sandboxID}/network/preview", (*Handler).preview),
		newRoute("POST /sandboxes/{sandboxID}/timeout", (*Handler).setTimeout),
		newRoute("POST /sandboxes/{sandboxID}/refreshes", (*Handler).refresh),
		newRoute("POST /sandboxes/{sandboxID}/pause", (*Handler).pause),
		newRoute("POST /sandboxes/{sandboxID}/resume", connectWith(sandbox.ResumeOptions{Timeout: defaultTimeoutV1, OnlyIfPaused: true})),
		newRoute("POST /sandboxes/{sandboxID}/connect", connectWith(sandbox.ResumeOptions{})),
		newRoute("POST /v2/sandboxes/{sandboxID}/connect", connectWith(sandbox.ResumeOptions{Timeout: defaultTimeoutV2})),
	}
}

func keyRoutes() []route {
	return []route{
		newRoute("POST /api-keys", (*Handler).createKey),
		newRoute("GET /api-keys", (*Handler).listKeys),
		newRoute("GET /api-keys/compatible", (*Handler).compatibleKey),
		newRoute("PATCH /api-keys/{apiKeyID}", (*Handler).renameKey),
		newRoute("DELETE /api-keys/{apiKeyID}", (*Handler).deleteKey),
	}
}

// optionalRoutes are the routes of E2B's API that a Handler may not serve. Those
// get 501, because the SDKs report a 404 as a missing sandbox, secret or template.
const optionalRoutes = `
GET /sandboxes/metrics
GET /sandboxes/{sandboxID}/metrics
GET /sandboxes/{sandboxID}/logs
GET /v2/sandboxes/{sandboxID}/logs
POST /sandboxes/{sandboxID}/fork
POST /sandboxes/{sandboxID}/snapshots
GET /snapshots

GET,POST /secrets
GET,POST,DELETE /secrets/{secretID}

GET,POST /api-keys
GET /api-keys/compatible
PATCH,DELETE /api-keys/{apiKeyID}
POST /access-tokens
DELETE /access-tokens/{accessTokenID}

GET /default-templates
GET,POST /templates
GET,POST /v2/templates
POST /v3/templates
GET,POST,PATCH,DELETE /templates/{templateID}
PATCH /v2/templates/{templateID}
GET /templates/aliases/{alias}
GET /templates/{templateID}/files/{hash}
POST /templates/{templateID}/builds/{buildID}
POST /v2/templates/{templateID}/builds/{buildID}
GET /templates/{templateID}/builds/{buildID}/logs
GET /templates/{templateID}/builds/{buildID}/status
POST,DELETE /templates/tags
GET /templates/{templateID}/tags
GET /templates/{templateID}/tags/count
GET /templates/{templateID}/tags/exists
GET /templates/{templateID}/tags/groups
GET /templates/{templateID}/tags/{tag}/assignments

GET,POST /volumes
GET,DELETE /volumes/{volumeID}
GET,POST /volumecontent/{volumeID}/dir
GET,PUT /volumecontent/{volumeID}/file
GET,PATCH,DELETE /volumecontent/{volumeID}/path

GET /teams
GET /teams/{teamID}/metrics
GET /teams/{teamID}/metrics/max
GET /unstable/teams/{teamID}/limits
GET /unstable/teams/{teamID}/status

GET /health
GET /nodes
GET,POST /nodes/{nodeID}
GET /admin/sandboxes/running-counts
POST /admin/teams/{teamID}/sandboxes/kill
POST /admin/teams/{teamID}/builds/cancel
POST /admin/teams/{teamID}/api-keys
DELETE /admin/teams/{teamID}/api-keys/{apiKeyID}
`

// withUnsupported adds the optional routes that are not among the served ones.
func withUnsupported(served []route) []route {
	routes := slices.Clone(served)
	for line := range strings.Lines(optionalRoutes) {
		methods, path, ok := strings.Cut(strings.TrimSpace(line), " ")
		for method := range strings.SplitSeq(methods, ",") {
			pattern := method + " " + path
			if ok && !slices.ContainsFunc(served, func(r route) bool { return r.pattern == pattern }) {
				routes = append(routes, newRoute(pattern, nil))
			}
		}
	}
	return routes
}
