package faultproxy

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"
)

// buffered is how far ahead of the wire a connection may write. It stands for the queue at a real link's
// bottleneck, and lets the wire stay busy though a sleep is seldom shorter than a millisecond.
const buffered = 2 * time.Millisecond

// Slow makes the connections that open from now on share a link with this round trip and, in each
// direction, this bandwidth. Zero bits a second is no limit, and Slow(0, 0) ends the slowness.
func (p *Proxy) Slow(roundTrip time.Duration, bitsPerSecond float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if roundTrip == 0 && bitsPerSecond == 0 {
		p.wires = [2]*wire{}
		return
	}
	for i := range p.wires {
		p.wires[i] = &wire{delay: roundTrip / 2, bitsPerSecond: bitsPerSecond}
	}
}

// A wire is one direction of a slow link.
type wire struct {
	delay         time.Duration
	bitsPerSecond float64

	mu   sync.Mutex
	free time.Time
}

// reserve returns when the last of some bytes will have left.
func (w *wire) reserve(bytes int) time.Time {
	now := time.Now()
	if w.bitsPerSecond == 0 {
		return now
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.free.Before(now) {
		w.free = now
	}
	w.free = w.free.Add(time.Duration(float64(8*bytes) / w.bitsPerSecond * float64(time.Second)))
	return w.free
}

// A delayLine is one connection's part of a wire.
type delayLine struct {
	ctx     context.Context
	wire    *wire
	packets chan packet
}

type packet struct {
	data    []byte
	arrival time.Time
}

// carry returns a writer whose bytes reach to over the wire, and a function that waits for the last of them.
// A nil wire takes no time.
func (w *wire) carry(ctx context.Context, to io.Writer) (_ io.Writer, drain func()) {
	if w == nil {
		return to, func() {}
	}
	line, drained := delayLine{ctx, w, make(chan packet, 256)}, make(chan struct{})
	go func() {
		defer close(drained)
		for p := range line.packets {
			if ctx.Err() == nil {
				time.Sleep(time.Until(p.arrival))
				_, _ = to.Write(p.data) // the pump that reads this connection sees its failure
			}
		}
	}()
	return line, func() {
		close(line.packets)
		<-drained
	}
}

func (d delayLine) Write(data []byte) (int, error) {
	left := d.wire.reserve(len(data))
	d.packets <- packet{slices.Clone(data), left.Add(d.wire.delay)}
	time.Sleep(time.Until(left) - buffered)
	return len(data), d.ctx.Err()
}
