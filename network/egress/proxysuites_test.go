package egress_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// TestThroughTheForwardProxy runs the tests of redirected traffic again, unchanged.
// Their worlds then serve a forward proxy, and their guests begin with a CONNECT.
// A few are left out where the proxy must differ: it offers an entry, has no address
// for a denied name, dials and reports before the hello, and takes no name from DNS.
func TestThroughTheForwardProxy(t *testing.T) {
	for suite, tests := range map[string][]func(*testing.T){
		"names": {
			TestNamesMatchAlikeOverTLSAndHTTP,
			TestTheHostOfARequest,
			TestAHelloThatAServerCouldReadOtherwiseHasNoName,
			TestTLSPassesUntouchedToWhereTheNameResolves,
			TestAGuestMayKeepAnAddressPastItsTTL,
			TestANameCannotOpenAnAlwaysDeniedAddress,
			TestEachResultIsCheckedAndTriedInTurn,
			TestANameCannotOpenAnotherSandbox,
			TestAMappedAddressCountsAsIPv4,
			TestALargeHelloInPiecesIsReadWhole,
			TestTheFirstBytesAreBoundedInSize,
			TestTheFirstBytesAreBoundedInTime,
			TestAServerMaySpeakFirst,
			TestASilentGuestIsRefusedWhenNoNameCanHelp,
			TestAnUnreachableServerIsNotADenial,
			TestANetResolverIsAskedForTheRootedName,
			TestTheGatewayAgreesWithDecide,
			TestEachPlainRequestIsJudged,
			TestARefusalFollowsEachKindOfResponse,
			TestABadChunkCannotHideARequest,
			TestOnlyAnAcceptedWebSocketStopsTheInspection,
			TestAPlainWebSocketWorks,
			TestAllowedPlainRequestsArriveByteForByte,
			TestPlainHTTPIsTheSameAsDirect,
			TestKeepOpenFlowsDoesNotSpareTheNextPlainRequest,
			TestALongPipelineGetsItsResponsesBeforeTheRefusal,
		},
		"rules": {
			TestARuleReplacesItsHeaderAndChangesNothingElse,
			TestAChangedOrRemovedRuleAppliesFromTheNextRequest,
			TestANewRuleEndsAConnectionThatWouldMissIt,
			TestKeepOpenFlowsDoesNotKeepACredential,
			TestARequestThatCouldLeakTheHeaderIsRefused,
			TestOddHTTP1Requests,
			TestTheMostSpecificRuleWinsAndOtherNamesPassUntouched,
			TestNothingIsInjectedOverPlainHTTP,
			TestEachSandboxHasItsOwnHeadersAndConnections,
			TestARuleGrantsNoAccess,
			TestAServerWithAWrongCertificateGetsNoRequest,
			TestAServersBrokenEchoReachesNeitherGuestNorLog,
			TestPlaceholders,
			TestBodiesStreamBothWaysWithoutBuffering,
			TestAnHTTP1GuestIsToldWhenAnEarlyResponseEndsItsConnection,
			TestAnAbortedResponseDoesNotLookComplete,
			TestAWebSocketGetsTheHeaderAndEndsWithItsPolicy,
			TestAStalledHandshakeIsEnded,
			TestStreamsCannotMultiplyTheConnectionLimit,
			TestShutdownFinishesRequestsAndClosesIdleConnections,
			TestAWebSocketEndsWithTheRuleThatOpenedIt,
			TestAStreamedResponseEndsWithTheRuleThatOpenedIt,
		},
		"updates": {
			TestASandboxIsClosedUntilItsFirstPolicy,
			TestAnOlderGenerationIsIgnored,
			TestRulesWithoutACAAreRefusedAndChangeNothing,
			TestDetachLeavesNothingForTheNextUser,
			TestAnUpdateEndsTheFlowsThatItDeniesAndNoOthers,
			TestAClaimedNameDoesNotKeepAFlowToTheGuestsAddress,
			TestKeepOpenFlowsSparesOnlyThoseAlreadyOpen,
			TestAnUpdateDuringTheLookupHolds,
			TestAnUpdateDuringTheDialHolds,
			TestAlternatingPoliciesOpenNoGapAndCutNothing,
			TestOneSandboxCannotStarveAnother,
			TestShutdownWaitsForOpenFlows,
			TestShutdownResetsWhatOutlastsItsContext,
			TestServeEndsItsFlowsWhenTheListenerFails,
		},
		"requests": {
			TestEachRequestMustMatchAnEntry,
			TestAnEntryForTheGuestsAddressDoesNotWidenANameAtTheProxy,
			TestAWebSocketNeedsAnEntryForAsLongAsItIsOpen,
			TestAnUpgradeOrAnotherHostOpensNoTunnel,
		},
		"upstream proxy": {
			TestAllAllowedTCPGoesThroughTheProxy,
			TestBannersAndHalfClosesPassTheProxy,
			TestTheProxysCertificateIsVerified,
			TestNothingGoesDirectWhenTheProxyFails,
			TestTheProxysAddressIsCheckedWhenDialing,
			TestTheProxysAddressIsRefusedOnceThereIsNoPolicy,
			TestAFlowEndsOnlyIfItsProxyChanges,
			TestAProxyAddedDuringTheLookupIsUsed,
			TestRulesApplyThroughTheProxy,
		},
		"log": {
			TestAFailureHasItsReason,
			TestAFailedLookupHasItsReason,
			TestAWrongCertificateIsInTheLog,
			TestASecretThatIsNotSentIsInTheLogByName,
			TestLimitsAndUpdatesAreInTheLog,
			TestALogSurvivesAPauseAndStaysWithItsSandbox,
			TestEventsHaveDurationsAndRequests,
		},
	} {
		for _, test := range tests {
			name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
			t.Run(suite+"/"+name[strings.LastIndexByte(name, '.')+1:], test)
		}
	}
}

func (w *world) isProxied() bool { return strings.HasPrefix(w.t.Name(), "TestThroughTheForwardProxy/") }

// eventsLike returns the world's events, with no failure, method or path. One for a CONNECT whose name was never
// resolved gets want's address, which a redirected guest would have given.
func (w *world) eventsLike(want egress.Event) []egress.Event {
	events := w.events.all()
	for i, e := range events {
		events[i].Failure, events[i].Destination.Method, events[i].Destination.Path = "", "", ""
		if addr := e.Destination.Addr; w.isProxied() && !addr.IsValid() {
			events[i].Destination.Addr = netip.AddrPortFrom(want.Destination.Addr.Addr(), addr.Port())
		}
	}
	return events
}

func (w *world) serveEntryPoint(listener net.Listener) error {
	if !w.isProxied() {
		return w.Serve(listener)
	}
	return w.ServeProxy(connectingListener{listener, w}, egress.ProxyOptions{
		Identify: func(_ context.Context, _ net.Conn, authorization network.Secret) (string, error) {
			return authorization.Reveal(), nil
		},
	})
}

type connectingListener struct {
	net.Listener
	w *world
}

func (l connectingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	tcp := conn.(*net.TCPConn)
	return &connectingGuest{Conn: tcp, tcp: tcp, w: l.w}, nil
}

// connectingGuest adds to a guest's stream what a client of a proxy would: it sends
// a CONNECT first, and consumes the response. The CONNECT has the guest's address
// if that is allowed, so the gateway must find any name in the hello.
type connectingGuest struct {
	net.Conn
	tcp *net.TCPConn
	w   *world

	begin     sync.Once
	stream    io.Reader
	isHTTP    bool
	responded bool
}

func (g *connectingGuest) Read(p []byte) (int, error) {
	g.begin.Do(func() {
		id, destination, _ := g.w.identify(context.Background(), g.Conn)
		target, name, first := destination.String(), "", []byte(nil)
		if g.w.NeedsName(id, destination) {
			if name, g.isHTTP, first = egress.ReadHostname(g.Conn); name != "" {
				target = fmt.Sprint(name, ":", destination.Port())
			}
		}
		head := fmt.Appendf(nil, "CONNECT %s HTTP/1.1\r\nProxy-Authorization: %s\r\n\r\n", target, id)
		g.stream = io.MultiReader(bytes.NewReader(append(head, first...)), struct{ io.Reader }{g.Conn})
	})
	return g.stream.Read(p)
}

// Write passes a refused CONNECT on to an HTTP guest, and resets any other.
func (g *connectingGuest) Write(p []byte) (int, error) {
	if g.responded {
		return g.Conn.Write(p)
	}
	switch g.responded = true; {
	case bytes.HasPrefix(p, []byte("HTTP/1.1 200 ")):
		return len(p), nil
	case g.isHTTP:
		return g.Conn.Write(p)
	}
	_ = g.SetLinger(0)
	return len(p), g.Close()
}

func (g *connectingGuest) SetLinger(seconds int) error { return g.tcp.SetLinger(seconds) }
func (g *connectingGuest) CloseWrite() error           { return g.tcp.CloseWrite() }
