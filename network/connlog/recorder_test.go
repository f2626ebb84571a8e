package connlog_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

func TestRowsThatDifferOnlyInTimeAreOneRowWithTheLatestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var recorder connlog.Recorder
		w := recorder.Open("a")
		w.Record(tcp("cdn.example.net", "203.0.113.7:443"), deny)
		w.Record(network.Destination{Addr: netip.MustParseAddrPort("[2001:db8::1]:0"), Protocol: network.ProtocolICMP}, allow)
		w.RecordFailure(network.Destination{Host: "a.example", Addr: netip.AddrPortFrom(netip.Addr{}, 443)}, connlog.ReasonSecretMissing, "token")
		w.Record(request("PUT", "a.example", "203.0.113.8:80", "/x?key=hunter2"), deny)
		time.Sleep(4 * time.Second)
		w.Record(tcp("cdn.example.net", "[::ffff:203.0.113.7]:443"), deny)

		log := read(t, &recorder, "a")
		text, err := json.Marshal(log)
		require.NoError(t, err)
		const once = `"count": 1, "firstSeen": "2000-01-01T00:00:00Z", "lastSeen": "2000-01-01T00:00:00Z"`
		assert.JSONEq(t, `{"dropped": 0, "entries": [
			{"protocol": "tcp", "host": "cdn.example.net", "ip": "203.0.113.7", "port": 443, "outcome": "denied", "reason": "denyOut",
			 "entry": "0.0.0.0/0", "count": 2, "firstSeen": "2000-01-01T00:00:00Z", "lastSeen": "2000-01-01T00:00:04Z"},
			{"protocol": "http", "host": "a.example", "ip": "203.0.113.8", "port": 80, "method": "PUT", "path": "/x", "outcome": "denied",
			 "reason": "denyOut", "entry": "0.0.0.0/0", `+once+`},
			{"protocol": "tcp", "host": "a.example", "port": 443, "outcome": "failed", "reason": "secretMissing", "entry": "token", `+once+`},
			{"protocol": "icmp", "ip": "2001:db8::1", "outcome": "allowed", "reason": "default", `+once+`}]}`, string(text))

		var decoded connlog.Log
		require.NoError(t, json.Unmarshal(text, &decoded))
		assert.Empty(t, cmp.Diff(log, decoded, cmpopts.EquateComparable(netip.Addr{})))
		assert.Equal(t, []string{"cdn.example.net", "a.example"}, hosts(log.Filter(connlog.Denied).Entries))
	})
}

func TestAnEmptyLogHasAnEmptyList(t *testing.T) {
	for _, recorder := range []*connlog.Recorder{nil, {}} {
		recorder.Open("other").Record(query("a.example"), allow)
		text, err := json.Marshal(read(t, recorder, "unknown"))
		require.NoError(t, err)
		assert.JSONEq(t, `{"entries": [], "dropped": 0}`, string(text))
	}
}

func TestAnAllowedRequestIsRecordedAsItsConnection(t *testing.T) {
	var recorder connlog.Recorder
	recorder.Open("a").Record(request("GET", "a.example", "203.0.113.7:443", "/private"), allow)
	assert.Equal(t, "allowed tcp a.example:443 (default) x1", read(t, &recorder, "a").Entries[0].String())
}

func heapBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAScanIsBoundedAndCountedAndEvictsOnlyItsOwnRows(t *testing.T) {
	const size = 100_000
	longName := strings.Repeat(strings.Repeat("x", 60)+".", 3)
	for name, destination := range map[string]func(i int) network.Destination{
		"addresses": func(i int) network.Destination { return udp(fmt.Sprintf("[2001:db8::%x:%x]:9", i>>16, i&0xffff)) },
		"names":     func(i int) network.Destination { return tcp(fmt.Sprint(longName, i, ".example"), "203.0.113.7:443") },
		"lookups":   func(i int) network.Destination { return query(fmt.Sprint(i, ".example")) },
		"paths": func(i int) network.Destination {
			return request("GET", "a.example", "203.0.113.7:80", fmt.Sprint("/", i, strings.Repeat(longName, i%8)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			var recorder connlog.Recorder
			scanner, neighbor := recorder.Open("scanner"), recorder.Open("neighbor")
			var useful []string
			for i := range 100 {
				reached, denied := fmt.Sprint("reached", i, ".example"), fmt.Sprint("denied", i, ".example")
				scanner.Record(tcp(reached, "203.0.113.7:443"), allow)
				scanner.Record(tcp(denied, "203.0.113.7:443"), deny)
				neighbor.Record(tcp(denied, "203.0.113.7:443"), deny)
				useful = append(useful, reached, denied)
			}
			whole, before := read(t, &recorder, "neighbor"), heapBytes()
			for i := range size {
				scanner.Record(destination(i), deny)
			}
			assert.Less(t, heapBytes()-before, int64(600*1024))
			scanner.Record(tcp("later.example", "203.0.113.7:443"), deny)
			scanner.RecordDropped(7)

			log := read(t, &recorder, "scanner")
			assert.LessOrEqual(t, len(log.Entries), 1024)
			assert.EqualValues(t, 200+size+1+7, events(log))
			assert.Subset(t, hosts(log.Entries), append(useful, "later.example"))
			assert.Equal(t, whole, read(t, &recorder, "neighbor"))
		})
	}
}

func TestALogSurvivesAPauseAndNeverPassesToALaterSandbox(t *testing.T) {
	var recorder connlog.Recorder
	first := recorder.Open("a")
	first.Record(query("before.example"), allow)
	recorder.Open("a").Record(query("resumed.example"), allow)
	assert.Equal(t, []string{"resumed.example", "before.example"}, hosts(read(t, &recorder, "a").Entries))

	recorder.Remove("a")
	first.Record(query("late.example"), allow)
	assert.Zero(t, read(t, &recorder, "a"))

	recorder.Open("a").Record(query("new.example"), allow)
	first.Record(query("late.example"), allow)
	first.RecordDropped(1)
	log := read(t, &recorder, "a")
	assert.Equal(t, []string{"new.example"}, hosts(log.Entries))
	assert.Zero(t, log.Dropped)
}

func TestDrainReturnsEachEventOnce(t *testing.T) {
	recorder := connlog.Recorder{MaxRows: 16}
	const writers, each = 4, 2000
	var group sync.WaitGroup
	for n := range writers {
		w := recorder.Open(fmt.Sprint(n % 2))
		group.Go(func() {
			for i := range each {
				w.Record(query(fmt.Sprint(i/3%40, ".example")), deny)
				w.RecordDropped(1)
			}
		})
	}
	drained := map[string]uint64{}
	for range 200 {
		for id, log := range recorder.Drain() {
			drained[id] += events(log)
		}
		runtime.Gosched()
	}
	group.Wait()
	for _, id := range []string{"0", "1"} {
		assert.EqualValues(t, writers*each, events(read(t, &recorder, id)))
		assert.EqualValues(t, writers*each, drained[id]+events(recorder.Remove(id)))
	}
}

func TestASlowConsumerBlocksNothingAndLosesOnlyAFloodsEvents(t *testing.T) {
	recorder := connlog.Recorder{MaxRows: 16}
	flooder, neighbor := recorder.Open("flooder"), recorder.Open("neighbor")
	flooder.Record(query("first.example"), deny)
	for range recorder.Drain() {
		for i := range 1000 {
			flooder.Record(query(fmt.Sprint(i, ".example")), deny)
		}
		neighbor.Record(query("a.example"), deny)
		recorder.Open("idle")
		break
	}
	logs := maps.Collect(recorder.Drain())
	assert.Len(t, logs, 2)
	assert.EqualValues(t, 1000, events(logs["flooder"]))
	assert.Equal(t, read(t, &recorder, "neighbor"), logs["neighbor"])
	assert.Empty(t, maps.Collect(recorder.Drain()))
}

func TestAGuestsTextStaysShortText(t *testing.T) {
	for _, text := range []string{"a\x1b[2J\r\nb", "\u202egpj.exe", "\u009b31m", "\xff\x00\x00", "…", strings.Repeat("\x00é", 100_000)} {
		var recorder connlog.Recorder
		recorder.Open("a").Record(request(text, text, "203.0.113.7:80", "/"+text), network.Decision{Reason: network.ReasonDenyOut, Entry: text})
		row := read(t, &recorder, "a").Entries[0]
		assert.Equal(t, "203.0.113.7", row.IP.String())
		assert.Regexp(t, `^[!-~]{1,253}…?$`, row.Host)
		assert.LessOrEqual(t, len(row.Path), 1024+len("…"))

		var out bytes.Buffer
		require.NoError(t, json.NewEncoder(&out).Encode(row))
		slog.New(slog.NewJSONHandler(&out, nil)).Info("row", "row", row)
		slog.New(slog.NewTextHandler(&out, nil)).Info("row", "row", row)
		fmt.Fprintln(&out, row.Host, row.Method, row.Path, row.Entry)
		fmt.Fprintln(&out, connlog.Row{Host: text, Method: text, Path: text, Entry: text, Outcome: connlog.Outcome(text)})
		assert.Equal(t, 5, strings.Count(out.String(), "\n"))
		assert.Less(t, out.Len(), 20_000)
		assert.False(t, strings.ContainsFunc(out.String(), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) || r == unicode.ReplacementChar }), "%q", out.String())
	}
}

func TestAKnownRowDoesNotAllocate(t *testing.T) {
	w := new(connlog.Recorder).Open("a")
	connection, refused := tcp("a.example", "[2001:db8::1]:443"), request("GET", "a.example", "203.0.113.7:80", "/é?q")
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		w.Record(connection, allow)
		w.Record(refused, deny)
		w.RecordFailure(connection, connlog.ReasonRefused, "bücher.example")
	}))
}

func BenchmarkRecord(b *testing.B) {
	b.Run("known", func(b *testing.B) {
		w, d := new(connlog.Recorder).Open("a"), tcp("files.pythonhosted.org", "203.0.113.7:443")
		b.ReportAllocs()
		for b.Loop() {
			w.Record(d, deny)
		}
	})
	b.Run("scan", func(b *testing.B) {
		w, addr := new(connlog.Recorder).Open("a"), netip.MustParseAddr("2001:db8::")
		b.ReportAllocs()
		for b.Loop() {
			addr = addr.Next()
			w.Record(network.Destination{Addr: netip.AddrPortFrom(addr, 22)}, deny)
		}
	})
}

func TestBytesAreCountedInTheConnectionsRowAndDrainedOnce(t *testing.T) {
	var recorder connlog.Recorder
	w := recorder.Open("a")
	first := w.Record(tcp("a.example", "203.0.113.7:443"), allow)
	first.Add(10, 200)
	w.Record(tcp("a.example", "203.0.113.7:443"), allow).Add(1, 2)
	counts := func(log connlog.Log) [3]uint64 {
		require.Len(t, log.Entries, 1)
		return [3]uint64{log.Entries[0].Count, log.Entries[0].BytesSent, log.Entries[0].BytesReceived}
	}
	assert.Equal(t, [3]uint64{2, 11, 202}, counts(maps.Collect(recorder.Drain())["a"]))
	first.Add(0, 5)
	assert.Equal(t, [3]uint64{0, 0, 5}, counts(maps.Collect(recorder.Drain())["a"]))
	assert.Equal(t, [3]uint64{2, 11, 207}, counts(read(t, &recorder, "a")))
}

func TestARestoredLogIsTheSameAndGoesOnCounting(t *testing.T) {
	var before, after connlog.Recorder
	long := request("PUT", "a.example", "203.0.113.8:80", "/ü "+strings.Repeat("x", 2000))
	w := before.Open("a")
	w.Record(long, deny)
	w.Record(tcp("b.example", "203.0.113.7:443"), allow).Add(3, 4)
	w.RecordDropped(5)
	saved := read(t, &before, "a")

	after.Open("a").Restore(saved)
	assert.Equal(t, saved, read(t, &after, "a"))
	assert.Empty(t, maps.Collect(after.Drain()))

	after.Open("a").Record(long, deny)
	rows := read(t, &after, "a").Entries
	require.Len(t, rows, 2)
	assert.Equal(t, uint64(2), rows[0].Count)
}
