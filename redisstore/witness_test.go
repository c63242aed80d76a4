package redisstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
)

// A load waits for CatchUp with its value in hand, so a silent link must not hold its callers for a whole Timeout.
func TestCatchUpSoonGivesUpOnASilentLink(t *testing.T) {
	for name, c := range map[string]struct {
		unsubscribed               bool
		silentFor, roundTrip, want time.Duration
	}{
		"that has yet to subscribe":   {unsubscribed: true, want: 50 * time.Millisecond},
		"that has just fallen silent": {want: 50 * time.Millisecond},
		"that is slow":                {roundTrip: 40 * time.Millisecond, want: 130 * time.Millisecond},
		"whose last ping is late":     {silentFor: pingInterval + 30*time.Millisecond, want: 20 * time.Millisecond},
		"whose last ping is overdue":  {silentFor: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, near, far := &backend{cfg: Config{Timeout: 250 * time.Millisecond}}, &node{}, &node{}
				far.pace.roundTrip.Store(int64(c.roundTrip))
				b.following.Store(!c.unsubscribed)
				b.view.Store(&view{histories: map[*node]string{near: "a", far: "b"}, available: true, ponged: mono.Now()})
				time.Sleep(c.silentFor)
				began := time.Now()
				if caughtUp := b.CatchUp(t.Context()); caughtUp || time.Since(began) != c.want {
					t.Errorf("got %t after %v, want false after %v", caughtUp, time.Since(began), c.want)
				}
			})
		})
	}
}
