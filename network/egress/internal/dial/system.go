package dial

import (
	"context"
	"net"
)

// System is the default of egress.Options.Dialer.
type System struct{}

// DialContext leaves keep-alives off. The watchdog turns them on for a connection that lasts.
func (System) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return (&net.Dialer{KeepAlive: -1, Control: startConnecting}).DialContext(ctx, network, address)
}
