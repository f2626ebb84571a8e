// Package pgstores holds the tests and benchmarks of sandbox/pgstore and
// apikey/pgstore. They need a driver, which the root module must not require.
package pgstores
