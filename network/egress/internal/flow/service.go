package flow

import "net/netip"

// Services maps a name, and then a port, to the address of one of the operator's services.
type Services map[string]map[uint16]netip.AddrPort
