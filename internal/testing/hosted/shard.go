package hosted

import (
	"context"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// A Shard is one of the real servers behind a service.
type Shard struct {
	// Server can be reached past the rules.
	Server *testserver.RedisServer

	t           testing.TB
	service     *Service
	replica     *testserver.RedisServer
	replication *faultproxy.Proxy

	mu   sync.Mutex
	life context.Context // ends when the server fails
	end  context.CancelFunc
	back chan struct{} // nil unless it is down
}

func startShard(t testing.TB, service *Service) *Shard {
	t.Helper()
	s := &Shard{t: t, service: service}
	s.life, s.end = context.WithCancel(service.ctx)
	if service.Bloom {
		s.Server = testserver.Kvrocks(t)
		return s
	}
	s.Server = testserver.Redis(t)
	if service.Replica {
		s.replication = testserver.Proxy(t, s.Server.Addr)
		host, port, _ := net.SplitHostPort(s.replication.Addr())
		s.replica = testserver.Redis(t, "--replicaof", host, port)
		s.awaitReplica()
	}
	return s
}

func (s *Shard) awaitReplica() {
	s.t.Helper()
	primary, replica := s.Server.Client(s.t), s.replica.Client(s.t)
	goal, _ := strconv.Atoi(primary.InfoMap(s.t.Context(), "replication").Item("Replication", "master_repl_offset"))
	testserver.Eventually(s.t, "the replica to catch up", func() bool {
		info := replica.InfoMap(s.t.Context(), "replication").Val()["Replication"]
		offset, _ := strconv.Atoi(info["master_repl_offset"])
		return info["master_link_status"] == "up" && offset >= goal
	})
}

// HoldReplicas lets each replica, if there are any, catch up, and then keeps all later writes from it.
func (s *Service) HoldReplicas() {
	for _, shard := range s.Shards {
		if shard.replica != nil {
			shard.awaitReplica()
			shard.replication.Hang()
		}
	}
}

// Save marks what will survive a failover.
func (s *Shard) Save() {
	s.t.Helper()
	if err := s.Server.Client(s.t).Save(s.t.Context()).Err(); err != nil {
		s.t.Fatal(err)
	}
}

// AwaitWrite waits until a key that matches has been written twice, so that a heartbeat, say, has been
// both stored and answered since the call.
func (s *Shard) AwaitWrite(pattern string) {
	s.t.Helper()
	ctx, rdb := s.t.Context(), s.Server.Client(s.t)
	keys := rdb.Keys(ctx, pattern).Val()
	if len(keys) == 0 {
		s.t.Fatalf("the shard has no key like %s", pattern)
	}
	key := slices.Min(keys)
	for range 2 {
		before := rdb.Dump(ctx, key).Val()
		testserver.Eventually(s.t, "a write to "+key, func() bool { return rdb.Dump(ctx, key).Val() != before })
	}
}

// Fail begins a failover, which lasts until Recover.
func (s *Shard) Fail() {
	s.mu.Lock()
	s.back = make(chan struct{})
	s.end()
	s.mu.Unlock()
	s.Server.Kill()
}

// Recover ends a failover. The shard has lost its scripts, and every write since Save.
func (s *Shard) Recover() {
	s.t.Helper()
	s.Server.Start()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.life, s.end = context.WithCancel(s.service.ctx)
	close(s.back)
	s.back = nil
}

// state returns a context that lasts as long as the server or, if that is down, a channel that announces its return.
func (s *Shard) state() (life context.Context, back <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.life, s.back
}
