package egress

import (
	"context"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/inspect"
)

// Mask hides values in the response to a request, as the gateway hides those of
// placeholders. So is any Basic credential of the request that encodes one of them.
// Call it from [Options.WrapTransport] with the request's context, before next.
//
// To mask a response, the gateway changes the request's Accept-Encoding and Range after
// the hook has run, so a signature must not cover those two headers.
func Mask(ctx context.Context, values ...network.Secret) { inspect.Mask(ctx, values) }
