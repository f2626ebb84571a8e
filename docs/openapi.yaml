openapi: 3.0.3
info:
  title: e2bnet
  version: "1"
  description: |
    The routes that `e2bhttp.Handler` serves. They are compatible with E2B's API, and `x-addition` marks what E2B does
    not have. The other routes of E2B's API get 501.

    A response omits a field instead of sending null. In a request, a null field is an omitted one. A platform rejects
    each setting that it does not enforce with 400. Later versions may add fields, codes and reasons.
servers:
  - url: http://127.0.0.1:3000
    description: The example server. A host can serve the routes under any path prefix.
security:
  - apiKey: []
tags:
  - {name: sandboxes, description: The life cycle of a sandbox.}
  - {name: network, description: "What a sandbox may reach, and what it tried to reach."}
  - {name: secrets, description: Values for header rules. These routes get 501 unless the host turns them on.}
  - {name: keys, description: API keys. These routes get 501 if the host has its own authentication.}

paths:
  /sandboxes:
    post:
      operationId: createSandbox
      tags: [sandboxes]
      summary: Create a sandbox, with a default timeout of 15 seconds
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/CreateRequest"}}}
      responses:
        "201":
          description: The sandbox is running.
          content: {application/json: {schema: {$ref: "#/components/schemas/Connection"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: listRunningSandboxes
      tags: [sandboxes]
      summary: List all running sandboxes, in one page
      deprecated: true
      parameters:
        - {$ref: "#/components/parameters/metadata"}
      responses:
        "200":
          description: Your running sandboxes.
          headers:
            X-Unreadable-Count: {$ref: "#/components/headers/X-Unreadable-Count"}
            X-Unreadable-Ids: {$ref: "#/components/headers/X-Unreadable-Ids"}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Summary"}}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        default: {$ref: "#/components/responses/Failure"}

  /v2/sandboxes:
    post:
      operationId: createSandboxV2
      tags: [sandboxes]
      summary: Create a sandbox, with a default timeout of 300 seconds
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/CreateRequest"}}}
      responses:
        "201":
          description: The sandbox is running.
          content: {application/json: {schema: {$ref: "#/components/schemas/Connection"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: listSandboxes
      tags: [sandboxes]
      summary: List running and paused sandboxes
      parameters:
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/nextToken"}
        - {$ref: "#/components/parameters/state"}
        - {$ref: "#/components/parameters/metadata"}
        - {$ref: "#/components/parameters/template"}
        - {$ref: "#/components/parameters/startedAfter"}
        - {$ref: "#/components/parameters/order"}
      responses:
        "200":
          description: One page of your sandboxes.
          headers:
            X-Next-Token: {$ref: "#/components/headers/X-Next-Token"}
            X-Total-Running: {$ref: "#/components/headers/X-Total-Running"}
            X-Unreadable-Count: {$ref: "#/components/headers/X-Unreadable-Count"}
            X-Unreadable-Ids: {$ref: "#/components/headers/X-Unreadable-Ids"}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Summary"}}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    get:
      operationId: getSandbox
      tags: [sandboxes]
      summary: Describe a sandbox
      responses:
        "200":
          description: >-
            The sandbox, without its proxy's password. For a key with a scope, the header values of other keys are
            `[redacted]`, which no request accepts.
          headers:
            ETag: {$ref: "#/components/headers/ETag"}
          content: {application/json: {schema: {$ref: "#/components/schemas/Detail"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: killSandbox
      tags: [sandboxes]
      summary: Remove a running or paused sandbox
      responses:
        "204":
          description: The sandbox is gone.
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}/timeout:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    post:
      operationId: setTimeout
      tags: [sandboxes]
      summary: Extend or shorten the timeout
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/TimeoutRequest"}}}
      responses:
        "204":
          description: The timeout is set.
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}/refreshes:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    post:
      operationId: extendTimeout
      tags: [sandboxes]
      summary: Extend the timeout, and never shorten it
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/RefreshRequest"}}}
      responses:
        "204":
          description: The sandbox runs for at least this long.
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}/pause:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    post:
      operationId: pauseSandbox
      tags: [sandboxes]
      summary: Pause a sandbox
      description: >-
        A sandbox that is already paused gets 409. A pause that conflicts with another change gets 503.
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/PauseRequest"}}}
      responses:
        "204":
          description: The sandbox is paused.
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}/resume:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    post:
      operationId: resumeSandbox
      tags: [sandboxes]
      summary: Resume a paused sandbox, with a default timeout of 15 seconds
      deprecated: true
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/ConnectRequest"}}}
      responses:
        "201":
          description: The sandbox is running.
          content: {application/json: {schema: {$ref: "#/components/schemas/Connection"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}/connect:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    post:
      operationId: connectSandbox
      tags: [sandboxes]
      summary: Get a sandbox's tokens, and resume it if it is paused
      description: >-
        This route requires `timeout`.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ConnectRequest"}}}
      responses:
        "200":
          description: The sandbox was already running.
          content: {application/json: {schema: {$ref: "#/components/schemas/Connection"}}}
        "201":
          description: The sandbox was resumed.
          content: {application/json: {schema: {$ref: "#/components/schemas/Connection"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Failure"}

  /v2/sandboxes/{sandboxID}/connect:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    post:
      operationId: connectSandboxV2
      tags: [sandboxes]
      summary: Connect, with a default timeout of 300 seconds
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/ConnectRequest"}}}
      responses:
        "200":
          description: The sandbox was already running.
          content: {application/json: {schema: {$ref: "#/components/schemas/Connection"}}}
        "201":
          description: The sandbox was resumed.
          content: {application/json: {schema: {$ref: "#/components/schemas/Connection"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}/network:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    put:
      operationId: updateNetwork
      tags: [network]
      summary: Replace a running sandbox's egress settings
      description: >-
        Every field that the body omits is cleared, but `allow_internet_access: false` stays until an update says true,
        and a proxy's password stays while its address, username and tls do. A body that has neither denyOut nor
        allow_internet_access gets 400 if it would leave the sandbox open and has allowOut entries or removes a
        deny-all. `{}` clears the lists, a deny-all too.
      parameters:
        - {$ref: "#/components/parameters/IfMatch"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NetworkUpdate"}}}
      responses:
        "204":
          description: The platform enforces this network, or a later one.
          headers:
            Network-Warning: {$ref: "#/components/headers/Network-Warning"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "412": {$ref: "#/components/responses/Stale"}
        default: {$ref: "#/components/responses/Failure"}
    patch:
      operationId: patchNetwork
      tags: [network]
      summary: Add and remove entries and rules, also while the sandbox is paused
      description: >-
        It is one atomic step, and keeps whatever the body does not name. Entries are compared by meaning, and a repeat
        changes nothing. Removing an entry that allowOut lacks gets 409 `still_allowed` if its destination is allowed. If
        allowOut has it and another entry still covers it, that code is a warning.
      x-addition: true
      parameters:
        - {$ref: "#/components/parameters/IfMatch"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NetworkPatch"}}}
      responses:
        "204":
          description: The platform enforces the result or a later network, or the sandbox is paused.
          headers:
            Network-Warning: {$ref: "#/components/headers/Network-Warning"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "412": {$ref: "#/components/responses/Stale"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}/network/explain:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    post:
      operationId: explainNetwork
      tags: [network]
      summary: Say whether the sandbox may reach a destination, and why
      description: >-
        The server makes no DNS lookup or connection.
      x-addition: true
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Destination"}}}
      responses:
        "200":
          description: The verdict.
          content: {application/json: {schema: {$ref: "#/components/schemas/Decision"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}/network/log:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    get:
      operationId: getNetworkLog
      tags: [network]
      summary: Read the connection log
      x-addition: true
      parameters:
        - {$ref: "#/components/parameters/outcome"}
        - {name: follow, in: query, schema: {type: boolean, default: false}, description: Stream the rows as server-sent events.}
      responses:
        "200":
          description: >-
            The log. With follow, each `data:` line is a Row: first those that exist, oldest first, and then each new one
            within a second. A row that changes is sent again, at most once a second. The stream ends when the sandbox
            is killed, the key is deleted, the log cannot be read or the client stops reading. Connect again to learn why.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Log"}}
            text/event-stream: {schema: {type: string}}
        "429": {$ref: "#/components/responses/TooManyFollowers"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}/network/suggestion:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    get:
      operationId: suggestNetwork
      tags: [network]
      summary: Get an allow list for the connection log
      x-addition: true
      responses:
        "200":
          description: The suggestion.
          content: {application/json: {schema: {$ref: "#/components/schemas/Suggestion"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}

  /sandboxes/{sandboxID}/network/preview:
    parameters: [{$ref: "#/components/parameters/sandboxID"}]
    post:
      operationId: previewNetwork
      tags: [network]
      summary: See what an update would change, without applying it
      description: >-
        It gets the error that the update would get, unless that comes from the platform's runtime. A platform with no
        connection log returns only warnings.
      x-addition: true
      parameters:
        - {$ref: "#/components/parameters/IfMatch"}
      requestBody:
        required: true
        description: The body of a PUT, or that of a PATCH.
        content:
          application/json:
            schema:
              anyOf:
                - {$ref: "#/components/schemas/NetworkUpdate"}
                - {$ref: "#/components/schemas/NetworkPatch"}
      responses:
        "200":
          description: The effects of the update.
          content: {application/json: {schema: {$ref: "#/components/schemas/Preview"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "412": {$ref: "#/components/responses/Stale"}
        default: {$ref: "#/components/responses/Failure"}

  /secrets:
    post:
      operationId: createSecret
      tags: [secrets]
      summary: Store a secret
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SecretRequest"}}}
      responses:
        "201":
          description: The secret, without its value.
          content: {application/json: {schema: {$ref: "#/components/schemas/Secret"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: listSecrets
      tags: [secrets]
      summary: List the team's secrets
      parameters:
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/nextToken"}
      responses:
        "200":
          description: One page of secrets, oldest first.
          headers:
            X-Next-Token: {$ref: "#/components/headers/X-Next-Token"}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Secret"}}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}

  /secrets/{secretID}:
    parameters: [{$ref: "#/components/parameters/secretID"}]
    get:
      operationId: getSecret
      tags: [secrets]
      summary: Describe a secret
      responses:
        "200":
          description: The secret, without its value.
          content: {application/json: {schema: {$ref: "#/components/schemas/Secret"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: updateSecret
      tags: [secrets]
      summary: Replace a secret's value
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SecretUpdate"}}}
      responses:
        "200":
          description: The secret, with its next version.
          content: {application/json: {schema: {$ref: "#/components/schemas/Secret"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteSecret
      tags: [secrets]
      summary: Delete a secret
      responses:
        "204":
          description: The secret is gone.
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}

  /api-keys:
    post:
      operationId: createKey
      tags: [keys]
      summary: Create an API key
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/KeyRequest"}}}
      responses:
        "201":
          description: The key. No other response has its token.
          headers:
            Should-Retry: {$ref: "#/components/headers/Should-Retry"}
          content: {application/json: {schema: {$ref: "#/components/schemas/CreatedKey"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: listKeys
      tags: [keys]
      summary: List a team's API keys
      parameters:
        - {$ref: "#/components/parameters/teamName"}
      responses:
        "200":
          description: The keys, without their tokens.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Key"}}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}

  /api-keys/compatible:
    get:
      operationId: getCompatibleKey
      tags: [keys]
      summary: Return the caller's key in the format that the SDKs require
      description: >-
        OpenKruise's clients call this route.
      x-addition: true
      responses:
        "200":
          description: The key that the request sent.
          content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}

  /api-keys/{apiKeyID}:
    parameters: [{$ref: "#/components/parameters/apiKeyID"}]
    patch:
      operationId: renameKey
      tags: [keys]
      summary: Rename an API key
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/KeyRename"}}}
      responses:
        "200":
          description: The key, with its new name.
          content: {application/json: {schema: {$ref: "#/components/schemas/Key"}}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteKey
      tags: [keys]
      summary: Delete an API key
      responses:
        "204":
          description: The key is gone.
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "501": {$ref: "#/components/responses/Unsupported"}
        default: {$ref: "#/components/responses/Failure"}

components:
  securitySchemes:
    apiKey: {type: apiKey, in: header, name: X-API-Key, description: A host can use its own authentication instead.}

  parameters:
    sandboxID: {name: sandboxID, in: path, required: true, schema: {type: string}}
    apiKeyID: {name: apiKeyID, in: path, required: true, schema: {type: string}}
    secretID: {name: secretID, in: path, required: true, schema: {type: string}, description: The secret's ID or name.}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: Makes the create safe to repeat. The same key and body give the same sandbox.
      schema: {type: string}
    IfMatch:
      name: If-Match
      in: header
      description: The ETag of a GET. The update gets 412 if the network has changed since then.
      x-addition: true
      schema: {type: string}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 100}}
    nextToken: {name: nextToken, in: query, schema: {type: string}, description: The X-Next-Token of the previous page.}
    state: {name: state, in: query, explode: false, schema: {type: array, items: {$ref: "#/components/schemas/State"}}}
    metadata:
      name: metadata
      in: query
      description: Pairs that must all match, such as `team=red&job=ci`. Percent-encode each key and value first.
      schema: {type: string}
    template: {name: template, in: query, schema: {type: string}}
    startedAfter: {name: startedAfter, in: query, schema: {$ref: "#/components/schemas/Time"}}
    order: {name: order, in: query, schema: {type: string, enum: [asc, desc], default: desc}, description: By start time.}
    outcome: {name: outcome, in: query, schema: {$ref: "#/components/schemas/Outcome"}}
    teamName:
      name: teamName
      in: query
      description: The default is your team. Only the admin key may name another.
      x-addition: true
      schema: {type: string}

  headers:
    ETag: {description: Changes with each update of the network., required: true, schema: {type: string}}
    Network-Warning:
      description: >-
        One header for each warning, at most 20, as `CODE FIELD`. In the field, commas, spaces and bytes outside ASCII
        are percent-encoded.
      schema: {type: string, example: no_effect allowOut}
    X-Next-Token: {description: Present if there is another page., schema: {type: string}}
    X-Total-Running:
      description: The running sandboxes that match, on all pages. It is absent if there are too many to count.
      schema: {type: integer}
    X-Unreadable-Count: {description: How many damaged records the list omits., schema: {type: integer}}
    X-Unreadable-Ids: {description: "The first IDs of those records, percent-encoded and separated by commas.", schema: {type: string}}
    Retry-After: {description: The seconds to wait before a retry., schema: {type: integer}}
    Should-Retry: {description: "Whether to retry, regardless of the status.", schema: {type: boolean}}

  responses:
    Invalid:
      description: >-
        The input is not valid, is not enforced here, or exceeds a limit. Above the operator's ceiling, `error_code` is
        `above_ceiling`. Nothing has changed.
      headers: &retry
        Retry-After: {$ref: "#/components/headers/Retry-After"}
        Should-Retry: {$ref: "#/components/headers/Should-Retry"}
      content: &error {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Unauthorized: {description: "The key is missing, invalid, expired or deleted.", headers: *retry, content: *error}
    Forbidden: {description: The key's team or scope does not permit this., content: *error}
    NotFound: {description: "The resource does not exist, or has another owner.", content: *error}
    Conflict: {description: "The resource's state, a limit or another request prevents this.", headers: *retry, content: *error}
    Stale: {description: If-Match names an earlier network., content: *error}
    TooManyFollowers: {description: "The owner, its team or the server has too many followers.", headers: *retry, content: *error}
    Unsupported: {description: This platform does not have the feature., content: *error}
    Failure:
      description: >-
        The body is too slow (408) or too large (413), the platform failed (500), or a store or the log is not
        available (503).
      headers: *retry
      content: *error

  schemas:
    Time: {type: string, format: date-time}
    Strings: {type: array, items: {type: string}}
    StringMap: {type: object, additionalProperties: {type: string}}
    State: {type: string, enum: [running, paused]}

    Error:
      type: object
      required: [code, message]
      properties:
        code: {type: integer, description: The HTTP status.}
        message: {type: string}
        error_code: {type: string, example: sandbox_not_found, description: A stable name for the error. docs/compatibility.md lists them.}
        problems: {type: array, x-addition: true, items: {$ref: "#/components/schemas/Problem"}}
    Problem:
      type: object
      description: An error in one field, or a warning about it.
      required: [code, message]
      properties:
        field: {type: string, example: "allowOut[2]"}
        code:
          type: string
          description: >-
            A stable name. Errors include `invalid_value`, `unknown_field`, `unsupported` and `above_ceiling`. Warnings
            include `no_effect`, `narrowed`, `still_allowed` and `expired`.
        message: {type: string, description: Says how to fix the problem.}
    Warnings: {type: array, maxItems: 20, x-addition: true, items: {$ref: "#/components/schemas/Problem"}}

    Network:
      type: object
      description: >-
        The last three fields are about inbound traffic, and are fixed when the sandbox is created. An update may
        only repeat their values.
      properties:
        allowOut:
          type: array
          description: >-
            Addresses, CIDR ranges, names, `*.suffix` and `*`. They take precedence over denyOut, and need it or
            allow_internet_access beside them. A platform may also accept ports (`db.example.com:5432`), requests (`GET https://example.com/v1/*`)
            and presets (`@pypi`), and entries that end in ` for 5m` or ` until 2027-01-02T03:04:05Z`, which a response
            always has in the second form. Names and these four kinds need everything else to be denied.
          items: {type: string}
        denyOut:
          type: array
          description: Addresses and CIDR ranges. `0.0.0.0/0` covers IPv4 and IPv6. An empty list says that nothing is denied.
          items: {type: string}
        dnsServers:
          type: array
          description: IPv4 addresses whose port 53 stays reachable while allowOut has a name. An empty list means none.
          maxItems: 10
          items: {type: string}
        rules:
          type: object
          description: Headers to set on HTTPS requests, by name, `*.suffix` or request entry. A rule grants no access.
          maxProperties: 10
          additionalProperties: {type: array, maxItems: 1, items: {$ref: "#/components/schemas/Rule"}}
        egressProxy: {$ref: "#/components/schemas/Proxy"}
        allowPublicTraffic: {type: boolean, description: "If false, requests to the sandbox need its traffic token."}
        maskRequestHost: {type: string, description: "Replaces the Host header. `${PORT}` stands for the target port."}
        httpsPorts:
          type: array
          description: The sandbox's ports that speak TLS.
          maxItems: 128
          items: {type: integer, minimum: 1, maximum: 65535}
    Rule:
      type: object
      properties:
        transform:
          type: object
          properties:
            headers:
              type: object
              description: A value may hold `${e2b.secrets.NAME}` or `${e2b.identity.tokens.NAME}`.
              maxProperties: 20
              additionalProperties: {type: string}
    Proxy:
      type: object
      description: A SOCKS5 proxy for all allowed TCP connections. UDP and ICMP are denied, except DNS and what allowOut lists.
      required: [address]
      properties:
        address: {type: string, example: "proxy.example.com:1080"}
        username: {type: string}
        password: {type: string, writeOnly: true}
        tls:
          type: object
          properties:
            enabled: {type: boolean}
            serverName: {type: string, description: The default is the host of the address.}
            caCert: {type: string, description: PEM certificates that replace the system's roots.}
    NetworkUpdate:
      allOf:
        - {$ref: "#/components/schemas/Network"}
        - type: object
          properties:
            allow_internet_access: {$ref: "#/components/schemas/InternetAccess"}
    NetworkPatch:
      type: object
      description: Every field is optional, but a body that names nothing gets 400.
      properties:
        add:
          type: object
          properties:
            allowOut: {$ref: "#/components/schemas/Strings"}
            denyOut: {$ref: "#/components/schemas/Strings"}
            rules:
              type: object
              description: A rule replaces the one with the same key.
              additionalProperties: {type: array, maxItems: 1, items: {$ref: "#/components/schemas/Rule"}}
        remove:
          type: object
          properties:
            allowOut: {$ref: "#/components/schemas/Strings"}
            denyOut: {$ref: "#/components/schemas/Strings"}
            rules: {type: array, description: The keys of the rules., items: {type: string}}
    InternetAccess: {type: boolean, description: "If false, everything that allowOut does not list is denied."}

    CreateRequest:
      type: object
      description: >-
        Other fields go to the platform's runtime, unless they look like one of these or hold a network setting.
        volumeMounts and mcp get 400 unless the platform handles them.
      required: [templateID]
      properties:
        templateID: {type: string, maxLength: 256}
        timeout: {type: integer, format: int32, minimum: 1, description: Seconds until the sandbox is killed or paused.}
        metadata: {$ref: "#/components/schemas/StringMap"}
        envVars: {$ref: "#/components/schemas/StringMap"}
        autoPause: {type: boolean, description: Pause the sandbox on timeout instead of killing it.}
        autoPauseMemory: {type: boolean, description: "If false, that pause saves only the disk."}
        autoResume:
          type: object
          properties:
            enabled: {type: boolean, description: Inbound traffic resumes the sandbox.}
        secure: {type: boolean, description: Ignored.}
        allow_internet_access: {$ref: "#/components/schemas/InternetAccess"}
        network: {$ref: "#/components/schemas/Network"}
        iam: {$ref: "#/components/schemas/IAM"}
    IAM:
      type: object
      description: The sandbox's workload identity. No update changes it.
      properties:
        tokens:
          type: object
          description: The identity tokens that header rules can use, by name.
          maxProperties: 5
          additionalProperties:
            type: object
            required: [audience, tokenType]
            properties:
              audience: {type: string, minLength: 1}
              tokenType: {type: string, enum: [JWT-SVID]}
    TimeoutRequest:
      type: object
      required: [timeout]
      properties:
        timeout: {type: integer, format: int32, minimum: 0, description: Seconds from now.}
    RefreshRequest:
      type: object
      properties:
        duration: {type: integer, minimum: 0, maximum: 3600, description: Seconds from now. Less than 15 means 15.}
    PauseRequest:
      type: object
      properties:
        memory: {type: boolean, description: "If false, only the disk is saved."}
    ConnectRequest:
      type: object
      properties:
        timeout: {type: integer, format: int32, minimum: 0, description: The sandbox runs for at least this many seconds from now.}
        memory: {type: boolean, description: "If false, a paused sandbox reboots from its disk."}

    Sandbox:
      type: object
      required: [sandboxID, templateID, clientID, envdVersion]
      properties:
        sandboxID: {type: string}
        templateID: {type: string}
        alias: {type: string, description: Another name of the template.}
        clientID: {type: string, deprecated: true}
        envdVersion: {type: string, description: The version of E2B's agent in the sandbox.}
    Access:
      type: object
      properties:
        domain: {type: string, description: The base of the sandbox's URLs. It is always present.}
        envdAccessToken: {type: string}
        allowInternetAccess: {$ref: "#/components/schemas/InternetAccess"}
        network: {$ref: "#/components/schemas/Network"}
    Connection:
      description: In this response, allowInternetAccess and network are additions. Only a create has networkWarnings.
      allOf:
        - {$ref: "#/components/schemas/Sandbox"}
        - {$ref: "#/components/schemas/Access"}
        - type: object
          properties:
            trafficAccessToken: {type: string, description: For a private sandbox. Send it in the E2b-Traffic-Access-Token header.}
            networkWarnings: {$ref: "#/components/schemas/Warnings"}
    Summary:
      allOf:
        - {$ref: "#/components/schemas/Sandbox"}
        - type: object
          required: [state, startedAt, endAt, cpuCount, memoryMB, diskSizeMB]
          properties:
            state: {$ref: "#/components/schemas/State"}
            startedAt: {$ref: "#/components/schemas/Time"}
            endAt: {$ref: "#/components/schemas/Time"}
            cpuCount: {type: integer}
            memoryMB: {type: integer}
            diskSizeMB: {type: integer}
            metadata: {$ref: "#/components/schemas/StringMap"}
    Detail:
      allOf:
        - {$ref: "#/components/schemas/Summary"}
        - {$ref: "#/components/schemas/Access"}
        - type: object
          required: [lifecycle, networkStatus]
          properties:
            networkStatus: {$ref: "#/components/schemas/NetworkStatus"}
            effectiveNetwork:
              type: object
              description: The lists that are enforced. Present only if the operator gives the sandbox a ceiling.
              x-addition: true
              required: [allowOut, denyOut]
              properties:
                allowOut: {$ref: "#/components/schemas/Strings"}
                denyOut: {$ref: "#/components/schemas/Strings"}
            lifecycle:
              type: object
              required: [onTimeout, autoResume]
              properties:
                onTimeout: {type: string, enum: [kill, pause]}
                autoResume: {type: boolean}
            pauseMode: {type: string, enum: [full, filesystem], description: Present once a pause has finished.}

    NetworkStatus:
      type: string
      description: "`pending` means that the network is stored, but an earlier one may still be in force."
      x-addition: true
      enum: [enforced, pending]

    Protocol:
      type: string
      description: "`dns` is a lookup of the host, and `http` is one request."
      enum: [tcp, udp, icmp, dns, http]
    Destination:
      type: object
      description: Give ip, host or both. For a host alone, the verdict is the one for an address that no entry lists.
      properties:
        ip: {type: string}
        host: {type: string}
        port:
          type: integer
          description: Required, except for icmp, for dns (53), and for TCP to a host alone (443).
          minimum: 1
          maximum: 65535
        protocol: {$ref: "#/components/schemas/Protocol"}
        method: {type: string, description: "The default is GET, if path is given."}
        path: {type: string, description: "The default is `/`, if method is given."}
    Decision:
      type: object
      required: [allowed, reason, networkStatus]
      properties:
        networkStatus: {$ref: "#/components/schemas/NetworkStatus"}
        allowed: {type: boolean}
        reason:
          type: string
          description: >-
            The step that decided. `allowOut`, `dns` and `default` allow. `blocked`, `denyOut`, `internetOff`, `dnsFilter`,
            `egressProxy` and `ceiling` deny. `ceiling` means that your lists allow the destination, but the operator does not.
        entry: {type: string, description: "The list entry that decided, as it was written."}
    Outcome:
      type: string
      description: "`failed` means allowed but not reached."
      enum: [allowed, denied, failed]
    Row:
      type: object
      description: Events that differ only in time. The guest chooses host, method and path, so treat them as untrusted text.
      required: [protocol, outcome, reason, count, firstSeen, lastSeen]
      properties:
        protocol: {type: string, description: "`tcp`, `udp`, `icmp`, `dns`, or `http` for a refused request."}
        host: {type: string}
        ip: {type: string}
        port: {type: integer}
        method: {type: string}
        path: {type: string, description: It never has a query.}
        outcome: {$ref: "#/components/schemas/Outcome"}
        reason:
          type: string
          description: >-
            The reason of a Decision, or one of the enforcer's own, such as `limit` or `cname`. For a failed row:
            `noSuchName`, `refused`, `timedOut`, `unreachable`, `proxy`, `certificate`, `secretMissing`, `secretRefused` or
            `secretUnavailable`.
        entry: {type: string, description: "The list entry that decided, or the name of the secret that was not sent."}
        count: {type: integer, format: int64}
        firstSeen: {$ref: "#/components/schemas/Time"}
        lastSeen: {$ref: "#/components/schemas/Time"}
        bytesSent: {type: integer, format: int64, description: "As the guest counts them, and only for traffic that the gateway carried."}
        bytesReceived: {type: integer, format: int64}
    Log:
      type: object
      required: [entries, dropped]
      properties:
        entries: {type: array, description: The most recently seen row comes first., items: {$ref: "#/components/schemas/Row"}}
        dropped: {type: integer, format: int64, description: "The number of events that no row counts. If it is not zero, the log may be incomplete."}
    Suggestion:
      type: object
      required: [allowOut, denied, incomplete]
      properties:
        allowOut: {type: array, description: Entries that cover what the sandbox reached., items: {type: string}}
        denied:
          type: array
          description: Entries that would open what was denied. The guest chose them, so never apply them unread.
          items: {type: string}
        incomplete: {type: boolean, description: allowOut may lack something that the sandbox reached.}
    Preview:
      type: object
      required: [warnings, newlyDenied, newlyAllowed]
      properties:
        warnings: {$ref: "#/components/schemas/Warnings"}
        newlyDenied: {type: array, items: {$ref: "#/components/schemas/Row"}}
        newlyAllowed: {type: array, items: {$ref: "#/components/schemas/Row"}}
        unknown:
          type: array
          description: Rows that have no name, and that a name in the new allowOut might allow.
          items: {$ref: "#/components/schemas/Row"}

    SecretMetadata:
      type: object
      description: >-
        The key `e2bnet.hosts` is an addition. It holds names and wildcards, separated by commas, and limits where the
        secret is sent. A key with a scope can use only the secrets that have it.
      maxProperties: 32
      additionalProperties: {type: string}
    SecretUpdate:
      type: object
      description: In an update, metadata replaces the old metadata if it is given. `e2bnet.hosts` stays unless it is named.
      required: [value]
      properties:
        value: {type: string, writeOnly: true}
        metadata: {$ref: "#/components/schemas/SecretMetadata"}
    SecretRequest:
      allOf:
        - {$ref: "#/components/schemas/SecretUpdate"}
        - type: object
          required: [name]
          properties:
            name:
              type: string
              description: Stored in lower case, and unique in the team. It cannot start with `sec_`.
              pattern: "^[A-Za-z0-9_-]{1,128}$"
    Secret:
      type: object
      required: [secretID, name, currentVersion, metadata, createdAt, updatedAt]
      properties:
        secretID: {type: string, pattern: "^sec_"}
        name: {type: string}
        currentVersion: {type: integer, format: int64, minimum: 1}
        metadata: {$ref: "#/components/schemas/SecretMetadata"}
        createdAt: {$ref: "#/components/schemas/Time"}
        updatedAt: {$ref: "#/components/schemas/Time"}

    KeyRename:
      type: object
      required: [name]
      properties:
        name: {type: string, minLength: 1, maxLength: 256}
    KeyLimits:
      type: object
      x-addition: true
      properties:
        expiresAt: {$ref: "#/components/schemas/Time"}
        scope: {type: string, enum: [sandboxes], description: A key with this scope gets 403 on /api-keys and /secrets.}
    KeyRequest:
      allOf:
        - {$ref: "#/components/schemas/KeyRename"}
        - {$ref: "#/components/schemas/KeyLimits"}
        - type: object
          properties:
            teamName: {type: string, maxLength: 256, x-addition: true, description: Only the admin key may name another team.}
    Key:
      allOf:
        - {$ref: "#/components/schemas/KeyLimits"}
        - type: object
          required: [id, name, teamName, mask, createdAt]
          properties:
            id: {type: string}
            name: {type: string}
            teamName: {type: string, x-addition: true}
            mask:
              type: object
              description: The part of the token that is safe to display.
              required: [prefix, valueLength, maskedValuePrefix, maskedValueSuffix]
              properties:
                prefix: {type: string}
                valueLength: {type: integer}
                maskedValuePrefix: {type: string}
                maskedValueSuffix: {type: string}
            createdAt: {$ref: "#/components/schemas/Time"}
            lastUsed: {type: string, format: date-time, description: "Accurate to about a minute. Absent if the key is unused."}
    Token:
      type: object
      required: [key]
      properties:
        key: {type: string, description: Send it in X-API-Key.}
    CreatedKey:
      allOf:
        - {$ref: "#/components/schemas/Key"}
        - {$ref: "#/components/schemas/Token"}
