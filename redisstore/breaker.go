package redisstore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/store"
)

// longestStall is how long a silent server is still expected back. It is as long as go-redis waits by default.
const longestStall = 5 * time.Second

var errNotProbed = fmt.Errorf("%w: Redis has not answered yet", store.ErrUnavailable)

// A breaker takes a server out of use. It opens when the server has answered nothing, on any connection, for
// a whole timeout, or when a request has failed twice. The next heartbeat that is answered closes it, so no
// reader ever pays for a probe.
type breaker struct {
	outage   atomic.Pointer[store.Outage] // nil while it is closed
	answered mono.Atomic                  // the last reply from the server
	resumed  mono.Atomic                  // the end of this process's last pause

	mu          sync.Mutex
	end, giveUp func() // close the outage's channels
}

// open returns the outage, and the cause that it had before, if it was open already.
func (b *breaker) open(cause error) (outage *store.Outage, before error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last := b.outage.Load(); last != nil {
		outage, before = &store.Outage{Cause: cause, Over: last.Over, GivenUp: last.GivenUp}, last.Cause
	} else {
		over, end := context.WithCancel(context.Background())
		hope, giveUp := context.WithTimeout(context.Background(), longestStall)
		outage, b.end, b.giveUp = &store.Outage{Cause: cause, Over: over.Done(), GivenUp: hope.Done()}, end, giveUp
	}
	b.outage.Store(outage)
	return outage, before
}

// close returns the cause that it was open for, if it was.
func (b *breaker) close() (before error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last := b.outage.Swap(nil); last != nil {
		b.end()
		return last.Cause
	}
	return nil
}

// release lets go of those who wait for the server. With retry they ask again, as they should if another
// server has taken its keys.
func (b *breaker) release(retry bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if retry {
		b.end()
	}
	b.giveUp()
}

// failure returns why the breaker is open.
func (n *node) failure() error {
	if outage := n.breaker.outage.Load(); outage != nil {
		return outage
	}
	return nil
}

// admit is failure, but gives a primary that has only just been found the time to answer.
func (n *node) admit(ctx context.Context) error {
	outage := n.breaker.outage.Load()
	if outage != nil && outage.Cause == errNotProbed { //nolint:errorlint // never wrapped
		_ = mono.Wait(ctx, n.firstProbe, n.born.Add(n.backend.cfg.Timeout).Sub(mono.Now()))
	}
	if n.backend.ctx.Err() != nil {
		return store.ErrClosed
	}
	return n.failure()
}

// silentFrom returns when the server will count as gone, if it answers nothing more to what was sent then.
func (n *node) silentFrom(sent mono.Instant) mono.Instant {
	return max(sent, n.breaker.answered.Load(), n.breaker.resumed.Load()).Add(n.backend.cfg.Timeout + n.pace.allowance())
}

// noteLateness is told when a timer that has just fired was due. If it is late, this process was paused.
func (n *node) noteLateness(due mono.Instant) {
	if now := mono.Now(); now.Sub(due) > n.backend.cfg.Timeout/5 {
		n.breaker.resumed.Store(now)
	}
}

// trip opens the breaker, has the server probed at once, and returns the outage.
func (n *node) trip(cause error) error {
	outage, opened := n.fail(cause)
	if opened {
		n.update(func(*health) {})
		async.Nudge(n.probe)
	}
	return outage
}

func (n *node) fail(cause error) (outage *store.Outage, opened bool) {
	outage, before := n.breaker.open(cause)
	if n.ctx.Err() != nil {
		n.breaker.release(true)
	} else if before == nil || before == errNotProbed { //nolint:errorlint // never wrapped
		n.backend.cfg.Logger.Warn("seawall: Redis is unavailable; reads go to the origin, within its budget",
			"server", n.client.Options().Addr, "error", cause)
	}
	return outage, before == nil
}

func (n *node) recover() {
	if before := n.breaker.close(); before != nil && before != errNotProbed && n.ctx.Err() == nil { //nolint:errorlint // never wrapped
		n.backend.cfg.Logger.Info("seawall: Redis is available again", "server", n.client.Options().Addr)
	}
}
