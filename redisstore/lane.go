package redisstore

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/store"
)

const (
	maxBatchKeys  = 1000
	maxBatchBytes = 1 << 20
	maxLaneKeys   = 500_000
	maxLaneBytes  = 256 << 20
)

var (
	errLaneFull = fmt.Errorf("%w: too many requests are waiting to be sent", store.ErrUnavailable)
	errRetired  = fmt.Errorf("%w: the server is no longer in use", store.ErrUnavailable)
)

// A request is one key's part in a round trip.
type request struct {
	script    *script // nil for a read
	key       string
	arg       string
	replySize int // if it is known to be large
}

// A reply answers a request. head is the part of a script's answer that all its keys share.
type reply struct {
	head, body string
	err        error
}

// A batch is the requests that travel together. It takes no more once it is being sent, so that
// no caller is given what was read before it asked. The lane's mutex guards it until done is closed.
type batch struct {
	requests []request
	callers  int
	held     int             // bytes of arguments
	bytes    int             // those, and the replies that are known to be large
	large    map[string]bool // the keys of those replies, each of which comes once

	tries           int
	firstSent, sent mono.Instant
	work            time.Duration // its part in the node's workAway
	bulk            int64         // and in its bytesAway: bytes, if that is large
	timesOut        mono.Instant  // the socket of its last try
	// checked is when the server was last asked whether it is there, and checkEnds how long that is waited for.
	checked, checkEnds mono.Instant

	ended   bool
	done    chan struct{}
	replies []reply // valid after done, unless err is set
	err     error
}

func (b *batch) full() bool {
	return len(b.requests) >= maxBatchKeys || b.bytes >= maxBatchBytes || b.tries > 0
}

// A lane sends requests to one node, in batches. A lone request leaves at once, and those that
// arrive while it is away make up the next batch. pace.go says when that leaves, and overdue.go what
// happens to one that is late.
type lane struct {
	node    *node
	kind    laneKind
	bulk    bool
	crowded atomic.Bool // the last batch had several callers, or more came meanwhile

	mu          sync.Mutex
	queue       []*batch
	keys, bytes int // in the queue
	lastSize    int // of a batch, as a guess at the next

	away, parked []*sender // the first in the order that they left
	awake        int       // senders that are neither
	returned     bool      // a batch has come back since the last one left

	timer *time.Timer
	due   mono.Instant // zero unless the timer is set
}

// A sender is a goroutine that serves a lane. One that overruns is dismissed, not waited for.
type sender struct {
	ctx    context.Context
	cancel context.CancelFunc
	wake   chan struct{}

	batch *batch // nil unless it is away
	sent  mono.Instant
}

// A ticket is a caller's claim on some of a batch's replies.
type ticket struct {
	batch     *batch
	node      *node
	at, count int
}

func failedTicket(count int, err error) ticket {
	b := &batch{done: make(chan struct{}), err: err}
	close(b.done)
	return ticket{batch: b, count: count}
}

// enqueue adds as many of the requests as fit in one batch.
func (l *lane) enqueue(requests []request) ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keys >= maxLaneKeys || l.bytes >= maxLaneBytes {
		return failedTicket(len(requests), errLaneFull)
	}
	if len(l.queue) == 0 || l.queue[len(l.queue)-1].full() {
		l.queue = append(l.queue, &batch{done: make(chan struct{}), requests: make([]request, 0, l.lastSize)})
	}
	b := l.queue[len(l.queue)-1]
	t := ticket{batch: b, node: l.node, at: len(b.requests)}
	for ; t.count < len(requests) && !b.full(); t.count++ {
		l.bytes += len(requests[t.count].arg)
		b.add(requests[t.count])
	}
	l.keys += t.count
	b.callers++
	if b.callers == 1 || b.full() || len(b.requests) >= busyBatch {
		l.dispatch()
	}
	return t
}

func (b *batch) add(r request) {
	b.requests = append(b.requests, r)
	b.held += len(r.arg)
	b.bytes += len(r.arg)
	if r.replySize > 0 && !b.large[r.key] {
		if b.large == nil {
			b.large = map[string]bool{}
		}
		b.large[r.key] = true
		b.bytes += r.replySize
	}
}

// dispatch sees to it that the first batch in the queue leaves when it may. The mutex must be held.
func (l *lane) dispatch() {
	if l.node.ctx.Err() != nil {
		l.failAll(errRetired)
	}
	if len(l.queue) == 0 || l.awake > 0 {
		return
	}
	if at := l.departure(); at != 0 && at > mono.Now() {
		l.watchAt(at)
		return
	}
	l.awake++
	if last := len(l.parked) - 1; last >= 0 {
		l.parked[last].wake <- struct{}{}
		l.parked = l.parked[:last]
		return
	}
	s := &sender{wake: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancel(l.node.ctx)
	if !l.node.backend.spawn(func() { l.serve(s) }) {
		s.cancel()
		l.failAll(store.ErrClosed)
	}
}

func (l *lane) serve(s *sender) {
	defer s.cancel()
	for s.ctx.Err() == nil {
		if l.crowded.Load() {
			// The first caller to come back wakes the sender. Yielding lets the others that are ready
			// to run join its batch, and costs a lone caller nothing.
			runtime.Gosched()
		}
		if b := l.take(s); b != nil {
			l.finish(s, l.node.exchange(s.ctx, l.kind, b.requests))
			continue
		}
		select {
		case <-s.wake:
		case <-s.ctx.Done():
		}
	}
	if l.node.ctx.Err() != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.failAll(errRetired)
	}
}

// take gives an awake sender a batch, or else parks it.
func (l *lane) take(s *sender) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.dispatch()
	l.awake--
	now := mono.Now()
	if err := l.node.failure(); err != nil {
		l.failQueue(err)
	}
	if len(l.queue) == 0 || l.departure() > now {
		l.parked = append(l.parked, s)
		return nil
	}
	b := l.unqueue(0)
	if b.tries == 0 {
		b.firstSent, l.lastSize = now, len(b.requests)
		l.allowFor(b)
	}
	b.tries++
	b.timesOut = now.Add(l.node.socketTimeout())
	b.sent, s.sent, s.batch, l.returned = now, now, b, false
	l.away = append(l.away, s)
	if len(l.away) == 1 && l.awaited() {
		l.node.pace.busyLanes.Add(1)
	}
	l.watchAt(now.Add(l.node.backend.cfg.Timeout / 2))
	return b
}

func (l *lane) unqueue(i int) *batch {
	b := l.queue[i]
	l.queue = slices.Delete(l.queue, i, i+1)
	l.keys, l.bytes = l.keys-len(b.requests), l.bytes-b.held
	return b
}

// land takes a sender off the list of those that are away.
func (l *lane) land(s *sender) {
	s.batch = nil
	l.away = slices.DeleteFunc(l.away, func(other *sender) bool { return other == s })
	if len(l.away) == 0 && l.awaited() {
		l.node.pace.busyLanes.Add(-1)
	}
}

// finish passes on a sender's replies, unless it has been dismissed.
func (l *lane) finish(s *sender, replies []reply) {
	now := mono.Now()
	failed := slices.IndexFunc(replies, func(r reply) bool { return unanswered(r.err) })
	l.mu.Lock()
	b := s.batch
	if b == nil {
		l.mu.Unlock()
		return
	}
	l.land(s)
	l.awake++
	l.returned = true
	if failed < 0 {
		l.node.breaker.answered.Store(now)
		l.node.pace.note(now.Sub(s.sent))
		l.crowded.Store(b.callers > 1 || len(l.queue) > 0)
	} else if l.retry(b, replies, replies[failed].err) {
		l.mu.Unlock()
		return
	}
	b.replies = replies
	l.end(b)
	l.mu.Unlock()
	close(b.done) // outside the mutex, which the callers are about to want
}

// end stops all other work on a batch. The caller closes done.
func (l *lane) end(b *batch) {
	b.ended = true
	l.node.pace.workAway.Add(-int64(b.work))
	l.node.pace.bytesAway.Add(-b.bulk)
	if b.tries == 0 {
		return
	}
	l.dismiss(b)
	if i := slices.Index(l.queue, b); i >= 0 {
		l.unqueue(i)
	}
}

// dismiss stops a batch's senders.
func (l *lane) dismiss(b *batch) {
	for i := len(l.away) - 1; i >= 0; i-- {
		if s := l.away[i]; s.batch == b {
			s.cancel()
			l.land(s)
		}
	}
}

func (l *lane) fail(b *batch, err error) {
	b.err = err
	l.end(b)
	close(b.done)
}

func (l *lane) failQueue(err error) {
	for len(l.queue) > 0 {
		l.fail(l.unqueue(0), err)
	}
}

func (l *lane) failAll(err error) {
	l.failQueue(err)
	for len(l.away) > 0 {
		l.fail(l.away[0].batch, err)
	}
}
