package egress_test

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/egress"
)

func oneConnection(o *egress.Options) { o.MaxConnections = 1 }

func TestAbandonedRequestsFreeTheirSlotsWithinTwoMinutes(t *testing.T) {
	for port, first := range map[string]func(string) []byte{":443": hello, ":80": request} {
		synctest.Test(t, func(t *testing.T) {
			w := newMemoryWorld(t, only(svc, "hung.test"))
			w.zone.Set("hung.test", otherIP)
			w.serve(svcIP+":443", echo)
			w.serve(otherIP+port, func(conn net.Conn) {
				_, _ = io.Copy(io.Discard, conn)
				<-t.Context().Done()
			})
			for range 1030 {
				guest := w.dial(otherIP + port)
				_, _ = guest.Write(first("hung.test"))
				require.NoError(t, guest.Close())
			}
			require.Error(t, echoes(w.dial(svcIP+":443"), hello(svc)), "the sandbox is at its limit")
			time.Sleep(2 * time.Minute)
			require.NoError(t, echoes(w.dial(svcIP+":443"), hello(svc)), port)
		})
	}
}

func TestAStalledConnectionFreesItsSlotWithinTwoMinutes(t *testing.T) {
	for name, stall := range map[string]func(*memoryWorld){
		"the guest leaves during the dial": func(w *memoryWorld) {
			w.onDial(otherIP+":7", dropPackets)
			_ = w.dial(otherIP + ":7").Close()
		},
		"the server closes and the guest does not": func(w *memoryWorld) {
			w.serve(otherIP+":7", func(net.Conn) {})
			w.dial(otherIP + ":7")
		},
		"the guest leaves while neither side reads": func(w *memoryWorld) {
			w.serve(otherIP+":7", func(conn net.Conn) {
				_, _ = conn.Write(ping)
				<-w.t.Context().Done()
			})
			guest := w.dial(otherIP + ":7")
			_, _ = guest.Write(ping)
			_ = guest.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newMemoryWorld(t, open, oneConnection)
				w.serve(svcIP+":7", echo)
				stall(w)
				time.Sleep(2 * time.Minute)
				require.NoError(t, echoes(w.dial(svcIP+":7"), ping))
			})
		})
	}
}

func TestAHalfClosedConnectionLastsWhileDataMoves(t *testing.T) {
	for _, download := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			w := newMemoryWorld(t, open)
			upstream, sender := memoryPipe()
			w.onDial(svcIP+":7", func(context.Context) (net.Conn, error) { return upstream, nil })
			receiver := w.dial(svcIP + ":7")
			if !download {
				sender, receiver = receiver, sender
			}
			time.Sleep(time.Hour) // a connection that is open both ways has no idle limit
			require.NoError(t, receiver.CloseWrite())
			go func() {
				defer sender.Close()
				for range 20 {
					time.Sleep(80 * time.Second)
					_, _ = sender.Write(ping)
				}
			}()
			got, err := io.ReadAll(receiver)
			require.NoError(t, err)
			assert.Len(t, got, 20*len(ping))
		})
	}
}
