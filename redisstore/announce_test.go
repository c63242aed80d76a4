package redisstore

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/storetest"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// A logBook keeps what a store logs.
type logBook struct {
	mu    sync.Mutex
	lines []string
}

func (l *logBook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logBook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

// has reports whether one line has all the parts.
func (l *logBook) has(parts ...string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.lines, func(line string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
	})
}

// userWithout returns a client of a user, "limited", who has all rights but those that a rule takes away.
func userWithout(t *testing.T, server *testserver.RedisServer, rule string) *redis.Client {
	t.Helper()
	if err := server.Client(t).ACLSetUser(t.Context(), "limited", "on", ">limited", "~*", "&*", "+@all", rule).Err(); err != nil {
		t.Fatal(err)
	}
	return dial(t, &redis.Options{Addr: server.Addr, Username: "limited", Password: "limited"})
}

func TestAWriterThatMayNotPublishLeavesNoCopyStale(t *testing.T) {
	t.Parallel()
	server, log := testserver.Redis(t), &logBook{}
	r := open(t, server.Client(t), Config{Logger: log.logger()})
	heard, writer := r.Record(), r.sibling(userWithout(t, server, "-publish"), generous)
	for _, write := range []func() error{
		func() error { return writer.Send("k").Err() },
		func() error { return writer.Send("k").Err() },
		func() error { return writer.Clear(t.Context(), r.Cache) },
	} {
		r.Fill("k")
		seen := len(heard.Events())
		r.Is(write(), store.ErrRefused)
		r.CatchUp(heard)
		r.HoldsNone("k")
		r.Equal("all was dropped", slices.Contains(heard.Events()[seen:], droppedAll), true)
	}
	r.Equal("the log names the cause", log.has("may not PUBLISH"), true)
}

func TestALocalTierThatCannotHearIsOffAndSaysSo(t *testing.T) {
	t.Parallel()
	for rule, cause := range map[string]string{"-subscribe": "SUBSCRIBE: ", "resetchannels": "SUBSCRIBE: ", "-publish": "PUBLISH: "} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			server, log, heard := testserver.Redis(t), &logBook{}, &storetest.Recorder{}
			r := open(t, userWithout(t, server, rule), Config{Logger: log.logger()})
			r.Listen(heard)
			r.Follow()
			r.Eventually("the log to name the cause", func() bool { return log.has("the local tier is off", cause, "NOPERM") })
			r.awaitHeartbeat()
			r.Equal("heard, and known to be deaf", []any{heard.LastHeard(), r.Traits().Deaf != nil}, []any{mono.Instant(0), true})
			r.Fill("k")
			r.Filled("k")

			r.Must(server.Client(t).ACLSetUser(t.Context(), "limited", "allchannels", "+@all").Err())
			r.CatchUp(heard)
			r.Eventually("the log to say that it is over", func() bool { return log.has("hears of invalidations again") })
		})
	}
}

func TestClusterPublishesOnlyWhileSomeoneListens(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t, 0)
	rdb := cluster.Client(t)
	var heartbeats sync.RWMutex
	rdb.OnNewNode(func(node *redis.Client) {
		node.AddHook(spy(func(cmd redis.Cmder) error {
			if args := cmd.Args(); len(args) > 1 && args[1] == heartbeatScript.hash {
				heartbeats.RLock()
				defer heartbeats.RUnlock()
			}
			return nil
		}))
	})
	writer, keys := open(t, rdb, Config{}), storetest.Keys("k", 30)
	writer.Drop(keys...)
	for _, node := range cluster.Nodes {
		writer.Equal("messages that nobody wanted", calls(t, node.Client(t))["publish"], int64(0))
	}

	// From here on, the writer goes on believing that nobody listens.
	heartbeats.Lock()
	defer heartbeats.Unlock()
	t.Run("a process that has just started", func(t *testing.T) {
		r := open(t, cluster.Client(t), Config{Prefix: strings.TrimSuffix(string(writer.keys), ":")})
		heard := r.Record()
		r.Must(writer.Send(keys...).Err())
		r.CatchUp(heard)
		for _, key := range keys {
			r.Equal("a drop of "+key, slices.Contains(heard.Events(), storetest.Event{Call: "Drop", Cache: r.Cache, Key: key}), true)
		}
	})
	// It subscribes on every primary, and makes itself known in no other way.
	t.Run("the previous release", func(t *testing.T) {
		d := storetest.Drive(t, writer.Backend)
		for _, node := range cluster.Nodes {
			sub := node.Client(t).Subscribe(t.Context(), writer.keys.Wake(), writer.keys.Drop())
			defer sub.Close()
			for range 2 {
				_, err := sub.Receive(t.Context())
				d.Must(err)
			}
			own, _ := writer.keysOn(node)
			d.Drop(own[0])
			d.Must(sub.Ping(t.Context()))
			for found := false; !found; {
				received, err := sub.Receive(t.Context())
				message, isMessage := received.(*redis.Message)
				d.Equal("a message before the pong", []any{isMessage, err}, []any{true, nil})
				found = strings.HasSuffix(message.Payload, writer.key(own[0]))
			}
		}
	})
	writer.Equal("the writer believed so", writer.view().unheeded, true)
}
