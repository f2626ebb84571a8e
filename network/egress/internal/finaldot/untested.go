//go:build go1.27

package finaldot

import "crypto/tls"

// Accept changes nothing, so crypto/tls refuses a name with a final dot.
func Accept(_ *tls.Config, stream []byte) []byte { return stream }
