package redisstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
)

// A load waits for CatchUp with its value in hand, so a silent link must not hold its callers for a whole Timeout.
func TestCatchUpWaitsOnlyBrieflyForALink(t *testing.T) {
	for name, c := range map[string]struct {
		unsubscribed                          bool
		silentFor, roundTrip, pongAfter, want time.Duration
	}{
		"that has yet to subscribe":   {unsubscribed: true, want: 50 * time.Millisecond},
		"that has just fallen silent": {want: 50 * time.Millisecond},
		"that is slow":                {roundTrip: 40 * time.Millisecond, want: 130 * time.Millisecond},
		"that answers late":           {silentFor: pingInterval + 30*time.Millisecond, pongAfter: 40 * time.Millisecond, want: 40 * time.Millisecond},
		"whose last ping is overdue":  {silentFor: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, near, far := &backend{cfg: Config{Timeout: 250 * time.Millisecond}}, &node{}, &node{}
				far.pace.roundTrip.Store(int64(c.roundTrip))
				b.following.Store(!c.unsubscribed)
				first := &view{histories: map[*node]string{near: "a", far: "b"}, available: true, ponged: mono.Now(), replaced: make(chan struct{})}
				b.view.Store(first)
				time.Sleep(c.silentFor)
				answers := c.pongAfter > 0
				if answers {
					time.AfterFunc(c.pongAfter, func() {
						b.view.Store(&view{available: true, ponged: mono.Now()})
						close(first.replaced)
					})
				}
				began := time.Now()
				if caughtUp := b.CatchUp(t.Context()); caughtUp != answers || time.Since(began) != c.want {
					t.Errorf("got %t after %v, want %t after %v", caughtUp, time.Since(began), answers, c.want)
				}
			})
		})
	}
}
