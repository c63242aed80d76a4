package redisstore

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/store/hub"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/storetest"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

const (
	// brief is the timeout of a store that is meant to run into it.
	brief = 100 * time.Millisecond
	// clientTimeout is how long go-redis waits on a socket by default.
	clientTimeout = 5 * time.Second
)

// everyCall makes each call that can fail, and returns the errors by name.
func (r rig) everyCall(ctx context.Context) map[string]error {
	errs := map[string]error{
		"Read":       r.readErr(ctx, "k"),
		"Acquire":    r.Acquire(ctx, r.Cache, []store.Claim{storetest.NewClaim("other")})[0].Err,
		"Settle":     r.Settle(ctx, r.Cache, []store.Settlement{storetest.NewFill("other", entry.LeaseID{}, "v")})[0].Err,
		"Invalidate": r.Invalidate(ctx, []store.Invalidation{{Cache: r.Cache, Key: "other"}}, true).Err(),
		"Clear":      r.Clear(ctx, "other"),
		"Scan":       r.Scan(ctx, r.Cache, func([]string) error { return nil }),
		"Forget":     r.Forget(ctx, "other"),
	}
	_, errs["Cleared"] = r.Cleared(ctx, r.Cache)
	_, errs["FilterInfo"] = r.FilterInfo(ctx, r.Cache)
	_, errs["BeginFilter"] = r.BeginFilter(ctx, "other", 10, 0.1)
	_, errs["Survey"] = r.Survey(ctx, "other")
	_, errs["Watermarks"] = r.Watermarks(ctx, "other", []string{r.Cache})
	_, errs["JoinFleet"] = r.JoinFleet(ctx, "fleet", "instance", time.Second)
	return errs
}

func (r rig) everyCallFails(ctx context.Context, want error) {
	r.Helper()
	for name, err := range r.everyCall(ctx) {
		if !errors.Is(err, want) {
			r.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}

func (r rig) recovers() {
	r.Helper()
	r.Eventually("the store to work again", func() bool {
		return r.Available() && r.Send("k").Err() == nil && r.readErr(r.Context(), "k") == nil
	})
}

// beforeTheClient fails the test if do took as long as one of the client's own timeouts.
func beforeTheClient(t *testing.T, what string, do func()) {
	t.Helper()
	began := time.Now()
	if do(); time.Since(began) >= clientTimeout {
		t.Errorf("%s took %v", what, time.Since(began))
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

type outage struct{ begin, end func(*testserver.RedisServer) }

var outages = map[string]outage{
	"dead": {(*testserver.RedisServer).Kill, (*testserver.RedisServer).Start},
	"hung": {(*testserver.RedisServer).Pause, (*testserver.RedisServer).Resume},
}

func TestAnOutageCostsOneTimeoutAndHealsItself(t *testing.T) {
	t.Parallel()
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, log := testserver.Redis(t), &logBuffer{}
			rdb := server.Client(t)
			reads := countSent(rdb, "mget")
			r := open(t, rdb, Config{Timeout: brief, Logger: slog.New(slog.NewTextHandler(log, nil))})
			r.sibling(server.Client(t), generous).Build()

			outage.begin(server)
			beforeTheClient(t, "the first read", func() {
				err := r.readErr(t.Context(), "k")
				r.Is(err, store.ErrUnavailable)
				r.Equal("the caller's own deadline", errors.Is(err, context.DeadlineExceeded), false)
			})
			r.Eventually("the breaker to stay open", func() bool { return !r.Available() })
			sent := reads.Load()
			beforeTheClient(t, "a hundred rounds of calls", func() {
				for range 100 {
					r.everyCallFails(t.Context(), store.ErrUnavailable)
					r.Admits("never")
				}
			})
			if more := reads.Load() - sent; more > 1 { // the first may only now have left
				t.Errorf("%d reads were sent past the open breaker", more)
			}

			outage.end(server)
			r.recovers()
			r.Eventually("both events to be logged", func() bool { return log.has("Redis is unavailable") && log.has("available again") })
		})
		t.Run(name+" at start-up", func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			outage.begin(server)
			var r rig
			beforeTheClient(t, "starting", func() {
				r = start(t, server.Client(t), Config{Timeout: brief})
				r.Follow()
				r.everyCallFails(t.Context(), store.ErrUnavailable)
			})
			outage.end(server)
			r.recovers()
		})
	}
}

func TestABatchThatWasGivenUpDoesNotOpenTheBreaker(t *testing.T) {
	t.Parallel()
	log := &logBuffer{}
	r := open(t, testserver.Redis(t).Client(t), Config{Logger: slog.New(slog.NewTextHandler(log, nil))})
	ctx, giveUp := context.WithCancel(t.Context())
	giveUp()
	r.Is(r.Backend.(*backend).single.exchange(ctx, readLane, []request{{key: "k"}})[0].err, store.ErrUnavailable)
	r.Equal("an outage was logged", log.has("unavailable"), false)
}

func TestCallsReturnByTheirDeadline(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	r := open(t, server.Client(t), Config{})
	server.Pause()
	ctx, cancel := context.WithTimeout(t.Context(), brief)
	defer cancel()
	beforeTheClient(t, "the calls", func() {
		r.everyCallFails(ctx, context.DeadlineExceeded)
		r.Equal("the verdict", r.Absent(ctx, r.Cache, []string{"k"}, time.Hour), []bool{false})
	})
	r.Equal("available after callers gave up", r.Available(), true)
	server.Resume()
	r.Fill("k")
}

func TestAFailedInvalidationIsDeliveredAfterTheOutage(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	proxy, direct := testserver.Proxy(t, server.Addr), open(t, server.Client(t), Config{})
	direct.Fill("k")
	direct.Build()
	h := hub.Of(direct.sibling(dial(t, &redis.Options{Addr: proxy.Addr()}), brief).store)
	proxy.Cut()
	direct.Is(h.Invalidate(t.Context(), []store.Invalidation{{Cache: direct.Cache, Key: "k"}}, false).Err(), store.ErrUnavailable)
	direct.Equal("pending", h.Pending(direct.Cache, "k"), true)
	proxy.Restore()
	direct.Eventually("the retry", func() bool { return h.Backlog() == 0 })
	direct.HoldsNone("k")
	direct.Admits("k")
}

// It is not parallel, so that every new goroutine is its own.
func TestCloseOnAHungServerLeavesOnlyTheClient(t *testing.T) {
	server := testserver.Redis(t)
	rdb := server.Client(t)
	options, running := *rdb.Options(), goleak.IgnoreCurrent()
	r := open(t, rdb, Config{Timeout: brief})
	r.Record()
	r.everyCall(t.Context())
	server.Pause()
	r.everyCall(t.Context())
	beforeTheClient(t, "Close", func() { r.Must(r.store.Close()) })
	r.Must(r.store.Close())
	r.everyCallFails(t.Context(), store.ErrClosed)
	goleak.VerifyNone(t, running)

	server.Resume()
	r.Must(rdb.Ping(t.Context()).Err())
	after := rdb.Options()
	r.Equal("the client's options",
		[]any{after.ReadTimeout, after.WriteTimeout, after.MaxRetries, after.ContextTimeoutEnabled},
		[]any{options.ReadTimeout, options.WriteTimeout, options.MaxRetries, options.ContextTimeoutEnabled})
	r.Eventually("the link to be closed", func() bool { return len(rdb.PubSubChannels(t.Context(), "*").Val()) == 0 })
}

func TestALostReplyIsRepeatedSafely(t *testing.T) {
	t.Parallel()
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr)
	r := open(t, dial(t, &redis.Options{Addr: proxy.Addr()}), Config{})
	r.Fill("loads the scripts")
	r.Build()
	lose := func(s *script) { t.Cleanup(sprung(t, proxy.DropReply(faultproxy.Text(s.hash)))) }

	lose(leaseScript)
	lease := r.Lease("k")
	lose(leaseScript)
	r.Apply(storetest.NewFill("k", lease, "v"), false) // the second copy finds the first one's fill
	r.Holds("k", "v")
	lose(filterBeginScript)
	r.Build("k")
	r.Admits("k")
}

func sprung(t *testing.T, trap *faultproxy.Trap) func() {
	return func() {
		select {
		case <-trap.Sprung():
		default:
			t.Error("the trap caught nothing")
		}
	}
}

func TestAFullServerGoesOnServingAndInvalidating(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *testserver.RedisServer{"Redis8": testserver.Redis8, "Redis7": testserver.Redis7} {
		t.Run(name, func(t *testing.T) {
			r := open(t, start(t).Client(t), Config{})
			r.Fill("hit", "written")
			r.Build()
			r.Floor("loading", 7)
			loading, paused, build := r.Lease("loading"), r.Lease("paused"), r.Begin()
			r.Fill("refreshed", "released")
			leaseBeside := func(key string) entry.LeaseID {
				claim, old := storetest.NewClaim(key), r.Entry(key)
				claim.Seen = old.FillID()
				return r.Ask(claim, store.Granted).Lease.ID
			}
			beside := []store.Settlement{
				storetest.NewFill("refreshed", leaseBeside("refreshed"), "new"), {Key: "released", Lease: leaseBeside("released"), Action: store.Release},
			}
			r.do("config", "set", "maxmemory", "1")

			r.Is(r.Acquire(t.Context(), r.Cache, []store.Claim{storetest.NewClaim("miss")})[0].Err, store.ErrUnavailable)
			refused := r.Settle(t.Context(), r.Cache, []store.Settlement{storetest.NewFill("loading", loading, "v")})[0]
			r.Equal("the refusal names its cause", !refused.OK && strings.Contains(refused.Err.Error(), "OOM"), true)
			left := r.Entry("loading")
			r.Equal("what the refused fill leaves", []any{left.Kind(), left.Marker.Floor.N}, []any{entry.Marked, int64(7)})
			// A lease beside an old value ends too, or its waiters would sit out the rest of it.
			for _, s := range beside {
				r.Settle(t.Context(), r.Cache, []store.Settlement{s})
				r.Equal("the lease on "+s.Key, r.Entry(s.Key).Lease, entry.Lease{})
				r.Filled(s.Key)
				r.Equal("whether it expires", r.do("pttl", r.key(s.Key)).(int64) > 0, true)
			}

			for _, key := range []string{"created", "written", "paused"} {
				r.Drop(key)
				r.HoldsNone(key)
				r.Admits(key)
			}
			r.Equal("the filter", r.Info(), store.FilterInfo{})
			r.Filled("hit")
			r.Equal("available", r.Available(), true)
			p := r.PublishNow(1)
			r.Checkpointed(store.Checkpoint{History: p.History, Position: 1})
			r.Must(r.Clear(t.Context(), "other"))

			r.do("config", "set", "maxmemory", "0")
			r.Apply(storetest.NewFill("paused", paused, "old"), false)
			r.Is(build.Commit(t.Context()), store.ErrRebuildLost)
			r.Admits("created")
			r.Build()
		})
	}
}

// A stall can begin between a heartbeat's two requests. The first one's reply counts when it comes, and not once the second has ended.
func TestAReplyFromBeforeAnOutageDoesNotEndIt(t *testing.T) {
	t.Parallel()
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr()})
	t.Cleanup(func() { rdb.Close() })
	r := open(t, rdb, Config{})
	r.Follow()
	trip := func() *store.Outage {
		return store.OutageOf(r.Backend.(*backend).single.trip(unavailable(errTimeout(brief))))
	}
	first := proxy.HoldRequest(faultproxy.Text("evalsha"))
	<-first.Sprung()
	earlier := trip()
	second := proxy.HoldRequest(faultproxy.Text(r.keys.Unannounced()))
	defer second.Release()
	first.Release()
	<-second.Sprung()
	r.Equal("whether the outage that was answered in has ended", earlier.HasEnded(), true)
	outage := trip()

	nextBeat := proxy.HoldRequest(faultproxy.Text("evalsha"))
	defer nextBeat.Release()
	second.Release()
	<-nextBeat.Sprung()
	r.Equal("whether the next has", outage.HasEnded(), false)
	nextBeat.Release()
	r.recovers()
}

func TestAPrimaryThatTurnsReadOnlyServesHitsAndFailsWrites(t *testing.T) {
	t.Parallel()
	server, other := testserver.Redis(t), testserver.Redis(t)
	r := open(t, server.Client(t), Config{})
	r.Fill("k")
	r.Build()
	r.PublishNow(1)
	other.Pause() // so that the replica keeps its data
	host, port, _ := strings.Cut(other.Addr, ":")
	r.do("replicaof", host, port)

	for _, err := range []error{r.Send("k").Err(), r.Send("created").Err(), r.Clear(t.Context(), r.Cache)} {
		r.Is(err, store.ErrUnavailable)
		r.Equal("the refusal names its cause", strings.Contains(err.Error(), "READONLY"), true)
	}
	r.Is(r.Acquire(t.Context(), r.Cache, []store.Claim{storetest.NewClaim("miss")})[0].Err, store.ErrUnavailable)
	r.Admits("created")
	r.Equal("the watermark", r.Mark(), store.Watermark{Exists: true})
	r.Eventually("a heartbeat", func() bool { return r.Backend.(*backend).view.Load().history == store.Unknown })
	r.Filled("k")

	r.do("replicaof", "no", "one")
	r.Drop("k")
}

func TestAHookThatStopsAPipelineFailsTheCall(t *testing.T) {
	t.Parallel()
	rdb := testserver.Redis(t).Client(t)
	rdb.AddHook(spy(func(cmd redis.Cmder) error {
		if cmd.Name() == "unlink" {
			return errors.New("stopped by the application")
		}
		return nil
	}))
	r := open(t, rdb, Config{})
	r.Fill("a", "b")
	r.Is(r.Clear(t.Context(), r.Cache), store.ErrUnavailable)
}
