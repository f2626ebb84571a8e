package main

import (
	"fmt"
	"io"
	"strconv"
	"sync"

	"github.com/e2bnet/e2bnet/internal/offer"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

const (
	maxPrintedLines = 200
	maxRequestBytes = 200
)

// denialPrinter prints each denial and each failure once, when it first happens.
type denialPrinter struct {
	out     io.Writer
	profile network.Profile

	mu      sync.Mutex
	printed map[string]bool
}

func (p *denialPrinter) print(e egress.Event) {
	if e.Decision.Allowed && e.Failure == "" {
		return
	}
	line := p.describe(e)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.printed[line] || len(p.printed) > maxPrintedLines {
		return
	}
	if p.printed == nil {
		p.printed = map[string]bool{}
	}
	if p.printed[line] = true; len(p.printed) > maxPrintedLines {
		line = "further denials are not shown"
	}
	fmt.Fprintln(p.out, "netcheck:", line)
}

// describe returns printable ASCII. The command chose the destination, and the
// gateway has normalized only its Host.
func (p *denialPrinter) describe(e egress.Event) string {
	d := e.Destination
	target := d.Addr.String()
	if d.Host != "" {
		target = d.Host + ":" + strconv.Itoa(int(d.Addr.Port()))
	}
	request := d.Method + " " + d.Path
	if d.Method != "" {
		target = fmt.Sprintf("%+q to %s", request[:min(len(request), maxRequestBytes)], target)
	}
	if entry, ok := offer.Entry(p.profile, d, e.Decision); ok && len(request) <= maxRequestBytes {
		return fmt.Sprintf("denied %s; to allow it, add the entry %+q", target, entry)
	}
	switch e.Decision.Reason {
	case network.ReasonBlocked:
		return fmt.Sprintf("denied %s; %s is always denied", target, e.Decision.Entry)
	case egress.ReasonLocal:
		return fmt.Sprintf("denied %s; this machine's own addresses are always denied", target)
	}
	if e.Decision.Allowed {
		return fmt.Sprintf("allowed %s, but did not reach it (%s)", target, e.Failure)
	}
	return fmt.Sprintf("denied %s (%s)", target, e.Decision.Reason)
}
