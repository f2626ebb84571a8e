// Package finaldot lets crypto/tls accept a server name that ends with a dot. It writes
// into a buffer of crypto/tls, so it is built only for the versions of Go that it has been
// tested with. To add a version, raise the build constraints, and run the tests and FuzzFinalDot.
package finaldot
