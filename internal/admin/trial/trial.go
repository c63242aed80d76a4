// Package trial runs each of the library's operations through the real store, to find out whether a server
// takes them. It works on a cache, a source and a fleet of its own, which no running process heeds.
package trial

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/admin"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/store/hub"
)

// life is the TTL of whatever can have one, in case the trial is killed before it has cleaned up.
const life = 30 * time.Second

var (
	// ErrWrongAnswer is wrapped when the server took a request, and did not do as Redis would.
	ErrWrongAnswer = errors.New("wrong answer")
	// ErrMayNotPublish stops a trial short of an invalidation: one that can't be announced empties
	// the local tier of every running process.
	ErrMayNotPublish = errors.New("an invalidation that can't be published would empty every local tier")
)

// A Trial is one run. Its methods are not safe for concurrent use.
type Trial struct {
	// Name is that of its cache, source and fleet. No real one starts with '!', and an inventory passes it over.
	Name string

	admin    *admin.Admin
	hub      *hub.Hub
	patience time.Duration // for a message to arrive
	notices  *notices

	mayPublish bool
	written    []string // the Redis keys to remove
	published  bool     // its source may have keys
}

// New returns a trial on a store with this timeout. The caller must call CleanUp.
func New(a *admin.Admin, timeout time.Duration) *Trial {
	t := &Trial{Name: "!trial-" + rand.Text()[:12], admin: a, hub: hub.Of(a.Store), patience: timeout + linkVerdict}
	t.notices = newNotices(t.Name)
	t.hub.Listen(t.notices)
	return t
}

// Traits returns what the store has found out about the service.
func (t *Trial) Traits() store.Traits { return t.hub.Traits() }

// Fleet joins a fleet, as an Origin with a shared budget does.
func (t *Trial) Fleet(ctx context.Context) error {
	t.written = append(t.written, t.admin.Keys.Fleet(t.Name))
	size, err := t.hub.JoinFleet(ctx, t.Name, "only", life)
	return step("joining a fleet", err, size == 1)
}

// Clear clears the trial's cache. That scans all of Redis, so it stops at the limit, and reports whether it finished.
func (t *Trial) Clear(ctx context.Context, limit time.Duration) (finished bool, err error) {
	if !t.mayPublish {
		return false, ErrMayNotPublish
	}
	t.written = append(t.written, t.admin.Keys.Cleared(t.Name))
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err = t.hub.Clear(limited, t.Name)
	if errors.Is(err, context.DeadlineExceeded) {
		return false, nil
	}
	if err != nil {
		return false, step("clearing a cache", err, false)
	}
	info, err := t.hub.FilterInfo(ctx, t.Name)
	return true, step("looking at a cleared cache", err, info.Health == store.FilterMissing)
}

// CleanUp removes all that the trial stored, even if ctx has ended.
func (t *Trial) CleanUp(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.patience)
	defer cancel()
	if t.published {
		err = t.hub.Forget(ctx, t.Name)
	}
	return cmp.Or(err, t.unlink(ctx, t.written))
}

// unlink sends a command for each key, since they are in any slots.
func (t *Trial) unlink(ctx context.Context, keys []string) error {
	_, err := t.admin.Redis.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, key := range keys {
			pipe.Unlink(ctx, key)
		}
		return nil
	})
	return err
}

func (t *Trial) redisKeys(keys []string) []string {
	return lists.Map(keys, func(key string) string { return t.admin.Keys.Entry(t.Name, key) })
}

// invalidate returns the history that acknowledged the keys.
func (t *Trial) invalidate(ctx context.Context, keys ...string) (store.History, error) {
	if !t.mayPublish {
		return store.Unknown, ErrMayNotPublish
	}
	t.written = append(t.written, t.redisKeys(keys)...)
	items := lists.Map(keys, func(key string) store.Invalidation { return store.Invalidation{Cache: t.Name, Key: key} })
	receipt := t.hub.Deliver(ctx, items, true)
	return receipt.History, step("invalidating", receipt.Err(), true)
}

// step names what was being done, if it failed or its answer was not right.
func step(doing string, err error, right bool) error {
	if err == nil && !right {
		err = ErrWrongAnswer
	}
	if err != nil {
		return fmt.Errorf("%s: %w", doing, err)
	}
	return nil
}
