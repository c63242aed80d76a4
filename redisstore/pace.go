package redisstore

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
)

// When a lane's next batch may leave. On a quick link the CPU is the limit, and batches are worth filling: one is
// away at a time, unless it is held up. On a slow link, waiting for it would cost each request half a round
// trip more, so several are away at once, spread over the round trip.
const (
	slowLink = 500 * time.Microsecond
	heldUp   = 2 * time.Millisecond
	// fewAway is the most batches that a lane has away on a quick link, or if each keeps the server busy.
	fewAway = 4
	// A read of busyBatch keys takes Redis longer than its sending does, so it leaves, and the next is made meanwhile.
	busyBatch = 256
	// maxConnections bounds a node's share of a large pool. The rest of a small one is left to the application.
	maxConnections = 32

	// timePerByte allows for a link of 25 MB/s, and timePerScript for a batch that is sent key by key.
	timePerByte   = 40 * time.Nanosecond
	timePerScript = 200 * time.Microsecond
	// A batch's own connection may be as slow as 1 MB/s, for as long as go-redis would wait. That says nothing of the server.
	sparePerByte, mostSpare = time.Microsecond, 5 * time.Second
	// handshake is the round trips of a new connection: TCP, TLS, HELLO and the client's own settings.
	handshake = 6
)

// A pace is what a node knows of its link.
type pace struct {
	connections int
	roundTrip   atomic.Int64 // the quickest of late, in nanoseconds; zero until there have been a few heartbeats
	busyLanes   atomic.Int32 // that callers wait on, and that have a batch away
	workAway    atomic.Int64 // the time that those batches may need, beyond a round trip
	bytesAway   atomic.Int64 // in batches that are large

	quickest atomic.Int64 // since the last heartbeat
	// Only the heartbeat uses these.
	recent [8]int64 // what quickest was at the last heartbeats
	beats  int
}

func (p *pace) note(took time.Duration) {
	if quickest := p.quickest.Load(); quickest == 0 || int64(took) < quickest {
		p.quickest.Store(int64(took))
	}
	if int64(took) < p.roundTrip.Load() {
		p.roundTrip.Store(int64(took))
	}
}

func (p *pace) noteBeat(took time.Duration) {
	p.note(took)
	p.recent[p.beats%len(p.recent)] = p.quickest.Swap(0)
	p.beats++
	if p.measured() {
		p.roundTrip.Store(slices.Min(p.recent[:min(p.beats, len(p.recent))]))
	}
}

// measured reports whether there have been enough heartbeats for one to have been quick, if the link is.
func (p *pace) measured() bool { return p.beats >= len(p.recent)/2 }

// allowance is how much later than on loopback a healthy server may answer.
func (p *pace) allowance() time.Duration {
	return time.Duration(handshake*p.roundTrip.Load() + p.workAway.Load())
}

func spare(bytes int64) time.Duration { return min(time.Duration(bytes)*sparePerByte, mostSpare) }

// socketTimeout is for what is sent now.
func (n *node) socketTimeout() time.Duration {
	least, more := slowFactor*n.backend.cfg.Timeout, n.pace.allowance()+spare(n.pace.bytesAway.Load())
	if more <= n.backend.cfg.Timeout {
		return least // which saves making a client for it
	}
	return least + more
}

func (b *backend) RoundTrip() time.Duration {
	if b.single != nil {
		return time.Duration(b.single.pace.roundTrip.Load())
	}
	var nearest int64
	for n := range b.view.Load().histories {
		if roundTrip := n.pace.roundTrip.Load(); nearest == 0 || roundTrip < nearest {
			nearest = roundTrip
		}
	}
	return time.Duration(nearest)
}

// departure returns when the first batch in the queue may leave. The mutex must be held.
func (l *lane) departure() mono.Instant {
	b, away, p := l.queue[0], len(l.away), &l.node.pace
	if away == 0 || b.tries > 0 {
		return 0
	}
	most, atOnce, gap := min(fewAway, p.connections), 1, heldUp
	if roundTrip := time.Duration(p.roundTrip.Load()); roundTrip >= slowLink && l.awaited() {
		most = max(min(2, p.connections), p.connections/int(max(1, p.busyLanes.Load())))
		atOnce = most / 2
		gap = roundTrip / time.Duration(most-atOnce)
		if l.returned {
			atOnce = most // the callers of the batch that came back need no more connections than they had
		}
	} else if roundTrip >= slowLink {
		gap = roundTrip / fewAway
	}
	switch {
	case away >= most:
		return mono.Forever
	case away < atOnce || b.full() || l.kind == readLane && len(b.requests) >= busyBatch:
		return 0
	}
	return l.away[away-1].sent.Add(gap)
}

// awaited reports whether the lane's time in the queue adds to a caller's. Fills are not waited for on a slow
// link, and large batches of scripts are limited by the server.
func (l *lane) awaited() bool { return l.kind == readLane || !l.bulk && l.kind != fillLane }
