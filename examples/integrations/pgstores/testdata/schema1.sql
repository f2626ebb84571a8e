-- A database of schema 1, with one sealed record and one key of format 1.
SET client_encoding = 'UTF8';

CREATE TABLE e2bnet_sandboxes_migrations (version integer PRIMARY KEY);
CREATE TABLE e2bnet_sandboxes (
    id         bytea PRIMARY KEY,
    owner      bytea NOT NULL,
    started_at bigint NOT NULL,
    due_at     bigint,
    version    text NOT NULL,
    record     bytea NOT NULL
);
CREATE INDEX e2bnet_sandboxes_by_owner ON e2bnet_sandboxes (sha256(owner), started_at, id);
CREATE INDEX e2bnet_sandboxes_by_start ON e2bnet_sandboxes (started_at, id);
CREATE INDEX e2bnet_sandboxes_by_due ON e2bnet_sandboxes (due_at, id) WHERE due_at IS NOT NULL;
INSERT INTO e2bnet_sandboxes_migrations VALUES (1);

CREATE TABLE e2bnet_api_keys_migrations (version integer PRIMARY KEY);
CREATE TABLE e2bnet_api_keys (
    id     bytea PRIMARY KEY,
    hash   bytea NOT NULL UNIQUE,
    team   bytea NOT NULL,
    record bytea NOT NULL
);
CREATE INDEX e2bnet_api_keys_by_team ON e2bnet_api_keys (sha256(team));
INSERT INTO e2bnet_api_keys_migrations VALUES (1);

INSERT INTO e2bnet_sandboxes VALUES ('k3v7q2m5x4c6b2n7d5fa', 'équipe', 1772600767123456, 1772600827123456, 'Q2ZV7KJ4M5XHT3WNB6RLC2YDFA',
    convert_to('{"format":1,"id":"k3v7q2m5x4c6b2n7d5fa","owner":"équipe","keyID":"5f0c1d9e-7a42-4b6c-9d13-2e8f6a4b0c75","templateID":"base","metadata":{"nul":"a\u0000b","名前":"<値>"},"lifecycle":{"autoPause":true,"diskOnly":true,"autoResume":true},"requestHash":"9c56cc51b374c3ba","state":"running","diskOnly":true,"instance":{"handle":"node-1/vm-2","domain":"sandbox.example","alias":"default","envdVersion":"0.5.13","cpuCount":2,"memoryMB":512,"diskSizeMB":1024},"network":{"allowInternetAccess":false,"egress":{"allowOut":["api.example.com","203.0.113.0/24"],"denyOut":["0.0.0.0/0"],"dnsServers":[],"egressProxy":{"address":"proxy.example.com:1080","username":"user","tls":{"enabled":true,"serverName":"tls.example.com","caCert":"PEM"}}},"ingress":{"allowPublicTraffic":false,"maskRequestHost":"localhost:${PORT}","httpsPorts":[8443]}},"generation":3,"appliedGeneration":2,"startedAt":"2026-03-04T05:06:07.123456Z","endAt":"2026-03-04T06:06:07.123456Z","dueAt":"2026-03-04T05:07:07.123456Z","sealed":"fYTSzrosLL+BS6SgS8yc3UAYMwbHrKhYlWdk3rmMzxS7nPvBbgLdPwGiJGLZcjBAh95BZP98R2+RUnqbq8KJBPryirs9xwIO21/MhYlqaHciMIZ8aUYxRjcIUjhPx4J1nOe8IOjTpCrLU5EM8Hn+3B5b1jA49e/+bHydphxXrpIrfcUnI4DSxP6n84JRUpTS+TdMgfsxPXqjUr0mhF+MvwNhnaV9RyOD1BCKY7XvMfBFKmyrH10Pw84YRe32JHqd"}', 'UTF8'));
INSERT INTO e2bnet_api_keys VALUES ('5f0c1d9e-7a42-4b6c-9d13-2e8f6a4b0c75', '285c79b208f1b809feed44bd1339b85da6a5f0a9c2e0fb5a95792d7989af7232', 'équipe',
    convert_to('{"format":1,"id":"5f0c1d9e-7a42-4b6c-9d13-2e8f6a4b0c75","team":"équipe","name":"ci\u0000鍵","hash":"285c79b208f1b809feed44bd1339b85da6a5f0a9c2e0fb5a95792d7989af7232","mask":{"first":"01","last":"4567"},"createdAt":"2026-03-04T05:06:07.123456Z"}', 'UTF8'));
