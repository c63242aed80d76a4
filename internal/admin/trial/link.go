package trial

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/mono"
)

const (
	// linkVerdict is a little more than the store takes to give up on a link.
	linkVerdict = 3 * time.Second
	// lookInterval is for what changes in the store without a call to its listeners.
	lookInterval = 20 * time.Millisecond
)

var (
	errSilentLink = errors.New("the subscription stays silent")
	errLostNotice = errors.New("an invalidation did not reach the subscription")
)

// Publish finds out whether each primary takes a PUBLISH, with a message that names no key. The trial
// invalidates only after this has succeeded.
func (t *Trial) Publish(ctx context.Context, primaries []*redis.Client) error {
	for _, primary := range primaries {
		if err := primary.Publish(ctx, t.admin.Keys.Drop(), "").Err(); err != nil {
			return err
		}
	}
	t.mayPublish = true
	return nil
}

// Subscribe opens the link that a local tier depends on, and returns why it can't be trusted.
func (t *Trial) Subscribe(ctx context.Context) error {
	t.hub.Follow()
	if !t.await(ctx, func() bool { return t.hub.Heard() != 0 || t.Traits().Deaf != nil || !t.hub.Available() }) {
		return errSilentLink
	}
	return t.Traits().Deaf
}

// Heard checks that the link has carried each invalidation that Entries has made since Subscribe.
func (t *Trial) Heard(ctx context.Context) error {
	if !t.await(ctx, t.notices.complete) {
		return errLostNotice
	}
	return nil
}

func (t *Trial) await(ctx context.Context, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, t.patience)
	defer cancel()
	for !done() {
		if mono.Wait(ctx, t.notices.changed, lookInterval) != nil {
			return false
		}
	}
	return true
}

// notices is a store.Listener. Unlike a hub's watcher, it hears only what has come back from the server.
type notices struct {
	cache   string
	changed chan struct{}

	mu       sync.Mutex
	expected []string
	dropped  map[string]bool
}

func newNotices(cache string) *notices {
	return &notices{cache: cache, changed: make(chan struct{}, 1), dropped: map[string]bool{}}
}

func (n *notices) expect(keys []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.expected = append(n.expected, keys...)
}

func (n *notices) complete() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, key := range n.expected {
		if !n.dropped[key] {
			return false
		}
	}
	return true
}

func (n *notices) Drop(cache, key string) {
	if cache != n.cache {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dropped[key] = true
	async.Nudge(n.changed)
}

func (n *notices) Heard(mono.Instant) { async.Nudge(n.changed) }

func (*notices) Wake(_, _ string) {}

func (*notices) DropAll(string) {}
