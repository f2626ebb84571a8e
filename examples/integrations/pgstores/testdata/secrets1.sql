-- Schema 1 of the secret store, with one record of format 1.
SET client_encoding = 'UTF8';
CREATE TABLE e2bnet_secrets_migrations (version integer PRIMARY KEY);
CREATE TABLE e2bnet_secrets (
    id       bytea  PRIMARY KEY,
    team     bytea  NOT NULL,
    name     bytea  NOT NULL,
    revision bigint NOT NULL,
    record   bytea  NOT NULL -- JSON in UTF-8, with the value sealed
);
CREATE UNIQUE INDEX e2bnet_secrets_by_name ON e2bnet_secrets (sha256(team), name);
INSERT INTO e2bnet_secrets_migrations (version) VALUES (1);
INSERT INTO e2bnet_secrets VALUES ('sec_j7ngj6mz4q63sjzrzxv3wkur3z', 'red', 'token', 2,
    convert_to('{"format":1,"team":"red","id":"sec_j7ngj6mz4q63sjzrzxv3wkur3z","name":"token","version":2,"metadata":{"e2bnet.hosts":"api.example.com, *.example.org","note":"équipe"},"createdAt":"2026-12-25T12:12:34.983643Z","updatedAt":"2026-12-25T12:12:34.98377Z","revision":2,"sealed":"fYTSzrosLL/niNyrNp7OPZKzj0235fj+htxsT9P9BGAj25BSzZni63VhJK9mV4CrcA=="}', 'UTF8'));
