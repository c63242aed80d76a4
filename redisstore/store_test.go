package redisstore

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/storetest"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

func TestNewRefusesWhatCannotKeepThePromises(t *testing.T) {
	t.Parallel()
	s := testserver.Sentinel(t)
	addrs, primary := []string{s.Primary.Addr}, s.Primary.Options
	sentinel := func(o redis.FailoverOptions) *redis.FailoverOptions {
		o.MasterName, o.SentinelAddrs = s.MasterName, s.Addrs()
		return &o
	}
	cached := &redis.ClientSideCacheConfig{}
	for name, c := range map[string]struct {
		rdb  redis.UniversalClient
		cfg  Config
		want string
	}{
		"a replica":                {redis.NewClient(s.Replica.Options()), Config{}, "replica"},
		"Sentinel's replicas":      {redis.NewFailoverClient(sentinel(redis.FailoverOptions{ReplicaOnly: true})), Config{}, "replica"},
		"Sentinel, at random":      {redis.NewFailoverClusterClient(sentinel(redis.FailoverOptions{RouteRandomly: true})), Config{}, "replica"},
		"Sentinel, as a cluster":   {redis.NewFailoverClusterClient(sentinel(redis.FailoverOptions{ReplicaOnly: true})), Config{}, "replica"},
		"Cluster's replicas":       {redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ReadOnly: true}), Config{}, "replica"},
		"Cluster, by latency":      {redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, RouteByLatency: true}), Config{}, "replica"},
		"a Ring":                   {redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": s.Primary.Addr}}), Config{}, "*redis.Ring"},
		"a client-side cache":      {redis.NewClient(&redis.Options{Addr: s.Primary.Addr, ClientSideCacheConfig: cached}), Config{}, "client-side cache"},
		"Cluster's cache":          {redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ClientSideCacheConfig: cached}), Config{}, "client-side cache"},
		"a hash tag in the prefix": {redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}), Config{Prefix: "{a}"}, "Config.Prefix"},
		"a long prefix":            {redis.NewClient(primary()), Config{Prefix: strings.Repeat("p", maxPrefix+1)}, "Config.Prefix"},
		"a negative timeout":       {redis.NewClient(primary()), Config{Timeout: -1}, "Config.Timeout"},
		"a long marker":            {redis.NewClient(primary()), Config{MarkerTTL: 25 * time.Hour}, "Config.MarkerTTL"},
	} {
		if c.cfg.Logger = slog.New(slog.DiscardHandler); c.cfg.Timeout == 0 {
			c.cfg.Timeout = generous
		}
		made, err := New(c.rdb, c.cfg)
		if err == nil {
			made.Close()
		}
		if c.rdb.Close(); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want an error with %q", name, err, c.want)
		}
	}
	for _, rdb := range []redis.UniversalClient{nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil)} {
		if _, err := New(rdb, Config{}); !strings.Contains(fmt.Sprint(err), "nil") || err == nil {
			t.Errorf("a nil %T: got %v", rdb, err)
		}
	}

	rdb := redis.NewFailoverClusterClient(sentinel(redis.FailoverOptions{}))
	t.Cleanup(func() { rdb.Close() })
	r := open(t, rdb, Config{})
	r.Fill("k")
	r.Must(r.Clear(t.Context(), r.Cache))
	r.HoldsNone("k")
}

func TestScriptsAreSentAgainAfterAFlush(t *testing.T) {
	t.Parallel()
	r := open(t, testserver.Redis(t).Client(t), Config{})
	for _, step := range []func(){
		func() { r.Fill("a", "b") },
		func() { r.Build("a") },
		func() { r.Drop("b") },
		func() { r.PublishNow(1) },
		func() { r.Equal("refused", r.Refused("a", "b", "c"), 1) },
	} {
		r.do("script", "flush")
		step()
	}
	r.Equal("values", r.Values("a", "b"), []string{"va", ""})
}

func TestClearKeepsToAPrefixWithGlobCharacters(t *testing.T) {
	t.Parallel()
	rdb := testserver.Redis(t).Client(t)
	var rigs []rig
	for _, prefix := range []string{"*", "a?", "[a]b", `a\b`, `a\`, "a[", "{a}", "ab"} {
		rigs = append(rigs, open(t, rdb, Config{Prefix: prefix}))
		rigs[len(rigs)-1].Fill("k")
	}
	for i, r := range rigs {
		r.Must(r.Clear(t.Context(), r.Cache))
		r.HoldsNone("k")
		for _, other := range rigs[i+1:] {
			other.Filled("k")
		}
	}
}

// waiting returns how many keys are queued behind the batch that is on its way.
func (r rig) waiting(kind laneKind) int {
	l := &r.Backend.(*backend).single.lanes[kind]
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.keys
}

func TestConcurrentReadsShareAnMGETThatIsSentAfterTheyBegin(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	proxy, writer := testserver.Proxy(t, server.Addr), open(t, server.Client(t), Config{})
	r := writer.sibling(dial(t, &redis.Options{Addr: proxy.Addr(), PoolSize: 2}), generous) // so only one batch is away
	keys := storetest.Keys("k", 64)
	writer.Fill(keys...)

	trap := proxy.HoldReply(faultproxy.Text("mget"))
	var readers sync.WaitGroup
	var early store.Reading
	readers.Go(func() { early = r.Read(t.Context(), r.Cache, keys[:1])[0] })
	<-trap.Sprung()
	writer.Drop(keys[0])
	late := make([]store.Reading, len(keys))
	for i := range keys {
		readers.Go(func() { late[i] = r.Read(t.Context(), r.Cache, keys[i:i+1])[0] })
	}
	r.Eventually("the readers to queue", func() bool { return r.waiting(readLane) == len(keys) })
	trap.Release()
	readers.Wait()

	r.Equal("MGETs", calls(t, server.Client(t))["mget"], int64(2))
	r.Equal("the early reader has the old value", strings.HasSuffix(string(early.Data), "vk0"), true)
	for i, reading := range writer.Read(t.Context(), r.Cache, keys) {
		r.Equal("a late reader's entry", late[i].Data, reading.Data)
	}
}

func TestAFillSetsValueAndTTLInOneCommand(t *testing.T) {
	t.Parallel()
	rdb := testserver.Redis(t).Client(t)
	r := open(t, rdb, Config{})
	lease := r.Lease("k")
	r.do("config", "resetstat")
	r.Apply(storetest.NewFill("k", lease, "v"), true)
	writes := map[string]int64{}
	for command, n := range calls(t, rdb) {
		if regexp.MustCompile(`^(p?set|p?expire|del|append)`).MatchString(command) {
			writes[command] = n
		}
	}
	r.Equal("the writes", writes, map[string]int64{"set": 1})
	if ttl := rdb.PTTL(t.Context(), r.key("k")).Val(); ttl > storetest.Long || ttl < storetest.Long-time.Minute {
		t.Errorf("the TTL is %v", ttl)
	}
}

func TestAnEntryCostsAtMost32BytesOverAPlainSET(t *testing.T) {
	t.Parallel()
	rdb := testserver.Redis(t).Client(t)
	r := open(t, rdb, Config{})
	payload := strings.Repeat("v", 200)
	fill := storetest.NewFill("a", r.Lease("a"), "")
	fill.Content = entry.NewContent(entry.Value, storetest.Schema, storetest.Long, entry.Version{N: 1, Valid: true}, []byte(payload))
	r.Apply(fill, true)
	r.Equal("the keys", r.do("keys", "*"), []any{r.key("a")})
	r.Equal("the header of a versioned value", r.do("strlen", r.key("a")).(int64)-int64(len(payload)), int64(28))

	r.Apply(storetest.NewFill("b", r.Lease("b"), payload), true)
	r.do("set", r.key("c"), payload, "px", storetest.Long.Milliseconds())
	if extra := r.do("memory", "usage", r.key("b")).(int64) - r.do("memory", "usage", r.key("c")).(int64); extra > 32 {
		t.Errorf("an entry takes %d bytes more", extra)
	}
}

func TestDeniedKeysTakeNoOtherWithThem(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	r := open(t, server.Client(t), Config{})
	r.do("acl", "setuser", "default", "resetkeys", "~*[^!]")
	items := make([]store.Invalidation, 100)
	for i := range items {
		items[i] = store.Invalidation{Cache: r.Cache, Key: strconv.Itoa(i) + strings.Repeat("!", i%2)}
	}
	receipt := r.Invalidate(t.Context(), items, false)
	for i, item := range items {
		r.Equal("whether "+item.Key+" was refused", receipt.Failed(i) && errors.Is(receipt.Errs[i], store.ErrRefused), i%2 == 1)
	}
	r.Equal("markers", r.do("exists", r.key("0"), r.key("98")), any(int64(2)))
}
