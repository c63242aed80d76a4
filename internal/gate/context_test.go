package gate

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/scope"
)

// However late a loader first looks at its context, it finds what context.WithTimeout would have shown it.
func TestAContextThatIsWatchedLateIsLikeAnyOther(t *testing.T) {
	for name, c := range map[string]struct {
		before func(r *running, leave func())
		ends   time.Duration
		want   error
	}{
		"at once":           {func(*running, func()) {}, time.Second, context.DeadlineExceeded},
		"part of the way":   {func(*running, func()) { time.Sleep(time.Second / 2) }, time.Second, context.DeadlineExceeded},
		"after the timeout": {func(r *running, _ func()) { time.Sleep(time.Second); r.Ring() }, time.Second, context.DeadlineExceeded},
		"after the call":    {func(r *running, _ func()) { r.ctx.end() }, 0, context.Canceled},
		"the caller left":   {func(_ *running, leave func()) { leave() }, 0, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				parent, leave := context.WithCancel(t.Context())
				defer leave()
				began, r := mono.Now(), new(running)
				r.ctx.parent, r.ctx.ends = parent, began.Add(time.Second)
				r.waiting.Add(1)
				defer r.ctx.end()

				c.before(r, leave)
				if err, over := r.ctx.Err(), mono.Now().Sub(began) >= c.ends; over != (err != nil) {
					t.Errorf("before anything watches it, its error is %v", err)
				}
				child, cancel := context.WithCancel(&r.ctx)
				defer cancel()
				<-child.Done()
				if took := mono.Now().Sub(began); took != c.ends || !errors.Is(child.Err(), c.want) || !errors.Is(context.Cause(&r.ctx), c.want) {
					t.Errorf("it ended after %v with %v and the cause %v; want %v and %v", took, child.Err(), context.Cause(&r.ctx), c.ends, c.want)
				}
			})
		})
	}
}

func TestACallThatIgnoresItsContextIsLeftWhenItsCallerLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := scope.New("item", nil, slog.New(slog.DiscardHandler), nil)
		defer cache.Close()
		caller, leave := context.WithCancel(t.Context())
		began, stuck := mono.Now(), make(chan struct{})
		defer close(stuck)

		err := New(Config{Slots: 1}).TryEnter().Run(caller, cache, Call{Timeout: time.Minute, Worker: WorkFunc(func(context.Context) error {
			leave()
			<-stuck
			return nil
		})})
		if took := mono.Now().Sub(began); took != 0 || !errors.Is(err, context.Canceled) {
			t.Errorf("it returned %v after %v; want %v at once", err, took, context.Canceled)
		}
	})
}
