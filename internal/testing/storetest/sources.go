package storetest

import (
	"math"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/store"
)

// Checkpointed checks that every primary holds the checkpoint.
func (d Driver) Checkpointed(want store.Checkpoint) {
	d.Helper()
	d.Equal("the checkpoints", slices.Compact(d.Look().Checkpoints), []store.Checkpoint{want})
}

// aged checks that the watermark is valid and older than least, by no more than the minute that a test may take.
func (d Driver) aged(least time.Duration) {
	d.Helper()
	if mark := d.Mark(); !mark.Valid || !mark.Exists || mark.Age <= least || mark.Age > least+time.Minute {
		d.Fatalf("the watermark of %s is %+v, want it just over %v old", d.Cache, mark, least)
	}
}

// publishAged publishes a watermark that is already age old.
func (d Driver) publishAged(age time.Duration, held ...string) {
	d.Helper()
	survey := d.Look()
	d.Must(d.Publish(d.Context(), Source, store.Publication{Database: Database, History: survey.History, At: survey.Now.Add(-age), Held: held}))
}

var sourceChecks = []check{
	{"APublicationReachesEveryProcess", Long, func(d Driver, s Subject) {
		d.Equal("the watermark", d.Mark(), store.Watermark{History: d.Look().History})
		d.Checkpointed(store.Checkpoint{})
		p, peer := d.PublishNow(math.MaxInt64), Drive(d.T, s.Peer)
		d.Equal("a known history", p.History >= store.MinHistory, true)
		peer.aged(0)
		d.Equal("the history", peer.Look().History, p.History)
		d.Equal("the database", peer.Look().Database, Database)
		peer.Checkpointed(store.Checkpoint{History: p.History, Position: math.MaxInt64})
		other, err := d.Watermarks(d.Context(), "other", []string{Cache})
		d.Must(err)
		d.Equal("another source's watermark", other, []store.Watermark{{History: p.History}})
	}},
	{"AWatermarkOnlyAdvances", Long, func(d Driver, _ Subject) {
		d.publishAged(2 * Long)
		d.aged(2 * Long)
		d.publishAged(Long)
		d.publishAged(3 * Long)
		d.aged(Long)
	}},
	{"APublicationThatIsBehindStillLeavesItsCheckpoint", Long, func(d Driver, _ Subject) {
		p := d.PublishNow(1)
		p.At, p.Position = 0, 2
		d.Must(d.Publish(d.Context(), Source, p))
		d.aged(0)
		d.Checkpointed(store.Checkpoint{History: p.History, Position: 2})
	}},
	{"AWatermarkFromTheFutureIsNotBelieved", Long, func(d Driver, _ Subject) {
		d.publishAged(-Long)
		d.Equal("the watermark", d.Mark(), store.Watermark{Exists: true})
		d.publishAged(0)
		d.aged(0)
	}},
	{"AHeldCacheStaysBehindAlone", Long, func(d Driver, _ Subject) {
		d.publishAged(3*Long, "never")
		d.publishAged(2*Long, "never", Cache)
		d.publishAged(Long, "never", Cache)
		d.aged(3 * Long)
		d.In("other").aged(Long)
		d.Equal("the watermark", d.In("never").Mark(), store.Watermark{Exists: true})
		d.publishAged(0)
		d.aged(0)
		d.In("never").aged(0)
	}},
	{"OnePollAnswersForAnyNumberOfCaches", Long, func(d Driver, _ Subject) {
		caches := Keys("c", 2500)
		p := d.PublishNow(1, caches[1], caches[2400])
		marks, err := d.Watermarks(d.Context(), Source, caches)
		d.Must(err)
		d.Equal("the answers", len(marks), len(caches))
		for i, mark := range marks {
			d.Equal("whether "+caches[i]+" is covered", mark.Valid && mark.History == p.History, i != 1 && i != 2400)
		}
	}},
	{"ASourceIsBoundUntilItIsForgotten", Long, func(d Driver, _ Subject) {
		p := d.PublishNow(1)
		p.Database, p.Position = "another", 2
		d.Is(d.Publish(d.Context(), Source, p), store.ErrOtherDatabase)
		d.Checkpointed(store.Checkpoint{History: p.History, Position: 1})
		d.Must(d.Forget(d.Context(), Source))
		d.Equal("the watermark", d.Mark(), store.Watermark{History: d.Look().History})
		d.Checkpointed(store.Checkpoint{})
		d.Must(d.Publish(d.Context(), Source, p))
	}},
	{"APublicationForAnotherHistoryIsRefused", Long, func(d Driver, _ Subject) {
		survey := d.Look()
		for _, history := range []store.History{store.Unknown, survey.History + 1} {
			d.Is(d.Publish(d.Context(), Source, store.Publication{Database: Database, History: history, At: survey.Now}), store.ErrHistoryChanged)
		}
		d.Equal("the watermark", d.Mark(), store.Watermark{History: d.Look().History})
	}},
	{"JoinFleetCountsLiveInstances", Long, func(d Driver, s Subject) {
		join := func(b store.Backend, fleet, instance string, ttl time.Duration) int {
			n, err := b.JoinFleet(d.Context(), fleet, instance, ttl)
			d.Must(err)
			return n
		}
		d.Equal("the counts", []int{
			join(s.Backend, "f", "a", Long), join(s.Backend, "f", "a", Long), join(s.Peer, "f", "b", Long), join(s.Peer, "g", "b", Long),
		}, []int{1, 1, 2, 1})
		// The instance that leaves must not take the others with it.
		join(s.Peer, "f", "brief", Short)
		gone := d.Look().Now.Add(2 * Short)
		d.Eventually("the instance's time to pass", func() bool { return d.Look().Now > gone })
		d.Equal("the count", join(s.Backend, "f", "a", Long), 2)
	}},
}
