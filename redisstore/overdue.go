package redisstore

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
)

// A batch can be late for four reasons, and only the last fails it:
//
//   - This process was paused, or is short of CPU. The lane's timer is late too, and the wait starts again.
//   - Its reply is large. At half the timeout the server is asked, on another connection, for the sizes.
//   - Its connection is bad. The server answers that question, and the batch is sent again.
//   - The server is gone: it has answered nothing at all for a whole timeout.
//
// Every method here but watch and check needs the lane's mutex held.

const (
	maxTries = 3
	// catchUp is how long a batch has to come back once its server is heard again, as after a stall.
	catchUp = 5 * time.Millisecond
)

// watchAt has watch called no later than at. The timer is left running from one batch to the next, because
// setting it costs more than checking on it.
func (l *lane) watchAt(at mono.Instant) {
	if at == mono.Forever || l.due != 0 && l.due <= at {
		return
	}
	l.due = at
	if l.timer == nil {
		l.timer = time.AfterFunc(at.Sub(mono.Now()), l.watch)
	} else {
		l.timer.Reset(at.Sub(mono.Now()))
	}
}

func (l *lane) watch() {
	if mono.Now() >= l.node.silentFrom(0) {
		// A timer jumps the scheduler's queue. In a process that is short of CPU, the reply may be waiting in it.
		runtime.Gosched()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	n, now := l.node, mono.Now()
	if l.due != 0 {
		n.noteLateness(l.due)
	}
	l.due = 0
	for _, s := range slices.Clone(l.away) {
		if b := s.batch; b == nil || b.sent != s.sent {
			continue // it has just failed, or a later sender has its batch too
		} else if silent := n.silentFrom(b.firstSent); now >= silent {
			l.failAll(n.trip(unavailable(errTimeout(n.backend.cfg.Timeout))))
		} else {
			l.watchAt(min(silent, l.attend(b, now), now.Add(n.backend.cfg.Timeout/2)))
		}
	}
	l.dispatch()
}

// attend takes the next step for a batch whose server is not known to be gone, and returns when the one after is due.
func (l *lane) attend(b *batch, now mono.Instant) mono.Instant {
	n := l.node
	patience := (n.backend.cfg.Timeout/2 + n.pace.allowance()) << (b.tries - 1)
	due := max(b.sent, n.breaker.resumed.Load()).Add(patience)
	// A second copy of a large batch would only compete with the first.
	due = max(due, min(due.Add(spare(b.bulk)), b.timesOut))
	switch {
	case now < due:
		return due
	case b.checked <= b.sent:
		b.checked, b.checkEnds = now, now.Add(n.backend.cfg.Timeout/2)
		n.backend.spawn(func() { l.check(b) })
		return b.checkEnds
	case now < b.checkEnds:
		return b.checkEnds
	case n.breaker.answered.Load() < b.checked:
	case b.tries < maxTries:
		if b.bulk > 0 && now >= b.timesOut {
			l.dismiss(b) // or go-redis would try again, with the timeout that has just proved too short
		}
		l.sendAgain(b)
	case l.bulk || b.bulk > 0: // a value that is too large for the link says nothing of the others
		l.fail(b, unavailable(errTimeout(now.Sub(b.firstSent).Round(time.Millisecond))))
	default:
		l.fail(b, n.trip(unavailable(errTimeout(now.Sub(b.firstSent).Round(time.Millisecond)))))
	}
	return mono.Forever
}

// check asks for the sizes of a late read's entries. For any other batch, one size shows that the server is there.
func (l *lane) check(b *batch) {
	n, requests := l.node, b.requests[:1]
	if l.kind == readLane {
		requests, _ = distinct(b.requests)
	}
	ctx, cancel := context.WithTimeout(n.ctx, n.backend.cfg.Timeout+n.pace.allowance())
	defer cancel()
	cmds := lists.Map(requests, func(r request) redis.Cmder { return redis.NewIntCmd(ctx, "strlen", r.key) })
	n.sendHere(ctx, cmds...)
	if unanswered(storeError(cmds[0].Err())) {
		return
	}
	now, bytes := mono.Now(), 0
	n.breaker.answered.Store(now)
	if l.kind == readLane {
		for i, cmd := range cmds {
			size := int(cmd.(*redis.IntCmd).Val())
			n.backend.sizes.note(requests[i].key, size)
			bytes += size
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !b.ended {
		b.bytes, b.checkEnds = max(b.bytes, bytes), now.Add(catchUp)
		l.allowFor(b)
		l.watchAt(b.checkEnds)
	}
}

// allowFor adds the time that a batch may need to the node's allowance, until the batch ends.
func (l *lane) allowFor(b *batch) {
	work := time.Duration(b.bytes) * timePerByte
	if l.kind != readLane {
		work += time.Duration(len(b.requests)) * timePerScript
	}
	l.node.pace.workAway.Add(int64(work - b.work))
	b.work = work
	if b.bytes >= bulkBytes {
		l.node.pace.bytesAway.Add(int64(b.bytes) - b.bulk)
		b.bulk = int64(b.bytes)
	}
}

// sendAgain puts a batch at the head of the queue. The first reply wins: every request is safe to run twice.
func (l *lane) sendAgain(b *batch) {
	if !slices.Contains(l.queue, b) {
		l.queue = slices.Insert(l.queue, 0, b)
		l.keys, l.bytes = l.keys+len(b.requests), l.bytes+b.held
	}
}

// retry reports whether a batch whose connection failed has another chance. If not, it opens the breaker.
func (l *lane) retry(b *batch, replies []reply, cause error) bool {
	for _, s := range slices.Backward(l.away) {
		if s.batch == b {
			b.sent = s.sent
			return true
		}
	}
	if b.tries == 1 {
		l.sendAgain(b)
		return true
	}
	if b.bulk > 0 && l.node.breaker.answered.Load() > b.sent {
		return false // the server is there, and the batch may just be too large for the link
	}
	outage := l.node.trip(cause)
	for i := range replies {
		if unanswered(replies[i].err) {
			replies[i].err = outage
		}
	}
	return false
}
