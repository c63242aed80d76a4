package hosted

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/seawall-go/seawall/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testserver.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// oneConnection returns a client that neither follows redirections nor tries again.
func oneConnection(t *testing.T, s *Service) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: s.Addr, PoolSize: 1, MaxRetries: -1, ReadTimeout: -1})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func TestEachServiceRefusesWhatItShould(t *testing.T) {
	t.Parallel()
	// Both tags are in the first half of the slots.
	const a, b = "{b}1", "{c}1"
	eval := func(source string, keys ...any) []any { return append([]any{"eval", source, len(keys)}, keys...) }
	probes := map[string][]any{
		"admin":      {"config", "get", "maxmemory"},
		"hello":      {"hello", 3},
		"client":     {"client", "id"},
		"mget":       {"mget", a, b},
		"elsewhere":  {"strlen", "{a}1"},
		"arguments":  append([]any{"exists"}, slices.Repeat([]any{a}, 3999)...),
		"size":       {"echo", strings.Repeat("x", 10<<20)},
		"keyless":    eval("return 1"),
		"slots":      eval("return 1", a, b),
		"time":       eval("return redis.call('TIME')", a),
		"info":       eval("return redis.pcall('info', 'replication')", a),
		"publish":    eval("return redis.call('PUBLISH', 'c', 'm')", a),
		"variable":   eval("local key = KEYS[1] return redis.call('STRLEN', key)", a),
		"function":   eval("local call = redis.call return call('STRLEN', KEYS[1])", a),
		"unpack":     eval("return unpack({1})", a),
		"undeclared": eval("return redis.call('STRLEN', 'other')", a),
		"literal":    eval("return redis.call('STRLEN', KEYS[1]) + struct.unpack('B', 'a')", a),
	}
	const tair = "admin client function hello keyless publish undeclared unpack variable"
	for name, want := range map[string]string{
		"ElastiCache":       "admin",
		"MemoryDB":          "admin elsewhere mget slots undeclared",
		"Serverless":        "admin arguments client info keyless mget publish slots time undeclared",
		"Enterprise":        "admin info",
		"EnterpriseSharded": "admin info slots undeclared",
		"EnterpriseOSS":     "admin elsewhere info mget slots undeclared",
		"Memorystore":       "admin client",
		"TairProxy":         strings.Replace(tair, "publish", "publish slots", 1),
		"TairSplitting":     tair,
		"Upstash":           "admin size",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := oneConnection(t, Start(t, Services[slices.IndexFunc(Services, func(r Rules) bool { return r.Name == name })]))
			var refused []string
			for probe, args := range probes {
				if err := rdb.Do(t.Context(), args...).Err(); err != nil {
					if _, sent := errors.AsType[redis.Error](err); !sent {
						t.Fatal(probe, err)
					}
					refused = append(refused, probe)
				}
			}
			if slices.Sort(refused); strings.Join(refused, " ") != want {
				t.Errorf("refused %v, want %s", refused, want)
			}
		})
	}
}

func TestShardsAreSeparateServers(t *testing.T) {
	t.Parallel()
	for _, rules := range []Rules{Serverless, EnterpriseSharded} {
		s := Start(t, rules)
		rdb, keys := s.Client(t), []string{"a", "b", "c"}
		for _, key := range keys {
			must(t, rdb.Set(t.Context(), key, key, 0).Err())
			if held := s.ShardOf(key).Server.Client(t).Keys(t.Context(), "*").Val(); !slices.Equal(held, []string{key}) {
				t.Errorf("%s: the shard of %s holds %v", s.Name, key, held)
			}
		}
		var found []string
		for cursor, first := uint64(0), true; first || cursor != 0; first = false {
			var page []string
			page, cursor = oneConnection(t, s).Scan(t.Context(), cursor, "*", 10).Val()
			found = append(found, page...)
		}
		if slices.Sort(found); !slices.Equal(found, keys) {
			t.Errorf("%s: SCAN found %v", s.Name, found)
		}
		if values := rdb.MGet(t.Context(), "a", "none", "b").Val(); !s.Cluster && fmt.Sprint(values) != "[a <nil> b]" {
			t.Errorf("%s: MGET gave %v", s.Name, values)
		}
	}
}

func TestSlotIsClustersOwn(t *testing.T) {
	// The first is the check value of the CRC that Cluster specifies.
	for key, want := range map[string]int{"123456789": 12739, "foo": 12182, "x{foo}{bar}": 12182, "": 0} {
		if got := Slot(key); got != want {
			t.Errorf("%q is in slot %d, want %d", key, got, want)
		}
	}
}

func TestALongPipelineIsRefused(t *testing.T) {
	t.Parallel()
	rdb := oneConnection(t, Start(t, TairSplitting))
	for size, refused := range map[int]bool{1000: false, 1001: true} {
		_, err := rdb.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
			for range size {
				pipe.Ping(t.Context())
			}
			return nil
		})
		if redis.HasErrorPrefix(err, "request refused, too many pending") != refused {
			t.Errorf("a pipeline of %d: %v", size, err)
		}
	}
}

func TestReadsReachALaggingReplicaAndScriptsDoNot(t *testing.T) {
	t.Parallel()
	for _, rules := range []Rules{TairSplitting, Upstash} {
		s := Start(t, rules)
		rdb := oneConnection(t, s)
		must(t, rdb.Set(t.Context(), "k", "old", 0).Err())
		s.HoldReplicas()
		must(t, rdb.Set(t.Context(), "k", "new", 0).Err())
		var plain, scripted string
		for range 2 {
			plain += rdb.Get(t.Context(), "k").Val()
			scripted += fmt.Sprint(rdb.Eval(t.Context(), "return redis.call('GET', KEYS[1])", []string{"k"}).Val())
		}
		if !strings.Contains(plain, "old") || scripted != "newnew" {
			t.Errorf("%s: GET gave %q, and a script %q", s.Name, plain, scripted)
		}
		if info := rdb.Info(t.Context(), "replication").Val(); (info == "# Replication\r\n") != s.Causal {
			t.Errorf("%s: INFO gave %q", s.Name, info)
		}
	}
}

func TestAFailoverLosesWritesAndShowsOnlyWhereItShould(t *testing.T) {
	t.Parallel()
	for _, rules := range []Rules{ElastiCache, Enterprise, TairProxy} {
		s := Start(t, rules)
		rdb, shard := oneConnection(t, s), s.ShardOf("k")
		sub := rdb.Subscribe(t.Context(), "k")
		defer sub.Close()
		_, err := sub.Receive(t.Context())
		must(t, err)
		must(t, rdb.Set(t.Context(), "k", "old", 0).Err())
		shard.Save()
		must(t, rdb.Set(t.Context(), "k", "new", 0).Err())
		shard.Fail()
		if s.FailoverError != "" {
			if err := rdb.Get(t.Context(), "k").Err(); err == nil || err.Error() != s.FailoverError {
				t.Errorf("%s: during the failover: %v", s.Name, err)
			}
		}
		shard.Recover()
		if s.HidesFailover {
			testserver.Eventually(t, "the subscription to be back", func() bool { return rdb.Publish(t.Context(), "k", "m").Val() == 1 })
		}
		received, err := sub.Receive(t.Context())
		if _, isMessage := received.(*redis.Message); isMessage != s.HidesFailover {
			t.Errorf("%s: the subscriber got %v, %v", s.Name, received, err)
		}
		if value := s.Client(t).Get(t.Context(), "k").Val(); value != "old" {
			t.Errorf("%s: the value is %q", s.Name, value)
		}
	}
}

func TestTwemproxyHangsUpOnHello(t *testing.T) {
	t.Parallel()
	if err := oneConnection(t, Start(t, Twemproxy)).Ping(t.Context()).Err(); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want EOF", err)
	}
}
