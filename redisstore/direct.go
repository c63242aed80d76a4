package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/mono"
)

// A read normally waits while its lane's sender talks to Redis, which costs two thread wake-ups: a third of a
// round trip on loopback. A reader that has the server to itself gains nothing from batching, so it sends
// its own GET. This file is that direct read. Whenever it is in doubt, the read takes the lane.

const (
	// quickRoundTrip is the longest round trip beside which the two wake-ups are worth saving.
	quickRoundTrip = time.Millisecond
	// directTimeout bounds a direct read, during which the caller can't notice that it is cancelled.
	directTimeout = 10 * time.Millisecond
	// directPause is how long direct reads stay off after one has failed, since go-redis then drops a connection.
	directPause = 5 * time.Second
)

// directClient returns a client with the same connections and hooks, whose sockets obey a context's deadline.
// It returns nil, which turns direct reads off, if a callback of the client's could block a caller past
// that deadline, or if the store's own timeout is shorter.
func directClient(client *redis.Client, timeout time.Duration) *redis.Client {
	if opt := client.Options(); timeout <= directTimeout || opt.OnConnect != nil || opt.Limiter != nil ||
		opt.CredentialsProvider != nil || opt.CredentialsProviderContext != nil || opt.StreamingCredentialsProvider != nil {
		return nil
	}
	direct := client.WithTimeout(client.Options().ReadTimeout) // a clone, so the application's options stay as they are
	direct.Options().ContextTimeoutEnabled, direct.Options().MaxRetries = true, 0
	return direct
}

// readDirect reads one key on the caller's goroutine. It reports false if the caller must take the lane
// instead. A failure here does not open the breaker: the lane's attempt decides that.
func (n *node) readDirect(caller context.Context, key string) (body string, ok bool) {
	l := &n.lanes[readLane]
	// Taking the idle flag makes this the only direct read. Whoever comes meanwhile takes the lane.
	if n.directClient == nil || !l.idle.Load() || !l.idle.CompareAndSwap(true, false) {
		return "", false
	}
	began := mono.Now()
	deadline, bounded := caller.Deadline()
	if n.failure() != nil || n.traits.Load().ReplicaReads || began < n.directFrom.Load() || caller.Err() != nil || bounded && time.Until(deadline) < 2*directTimeout {
		return "", false
	}
	limit := n.takeDeadline(began)
	defer n.spareDeadline.Store(limit)
	body, err := n.directClient.Get(limit.ctx, key).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		n.directFrom.Store(mono.Now().Add(directPause))
		return "", false
	}
	n.backend.sizes.note(key, len(body))
	n.pace.note(mono.Now().Sub(began))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteRoundTrip(1, began)
	return body, true
}

// A readDeadline is a context that ends directTimeout after it was made. Making one costs as much as all the
// rest that Seawall adds to a hit, so a read leaves its own for the next one to use. The last simply expires.
type readDeadline struct {
	ctx    context.Context
	cancel context.CancelFunc
	made   mono.Instant
}

// takeDeadline returns a deadline that no other read is using, and that is at most quickRoundTrip old.
func (n *node) takeDeadline(now mono.Instant) *readDeadline {
	if spare := n.spareDeadline.Swap(nil); spare != nil {
		if now.Sub(spare.made) < quickRoundTrip {
			return spare
		}
		spare.cancel()
	}
	limit := &readDeadline{made: now}
	limit.ctx, limit.cancel = context.WithTimeout(n.ctx, directTimeout)
	return limit
}

// noteRoundTrip marks the lane idle, so that the next read may be direct, if the read that has just ended
// was quick, was for one key, and has nothing queued behind it. It is called with the mutex held.
func (l *lane) noteRoundTrip(keys int, sent mono.Instant) {
	empty := len(l.queue) == 0 && len(l.away) == 0
	l.idle.Store(empty && keys == 1 && mono.Now().Sub(sent) < quickRoundTrip)
}
