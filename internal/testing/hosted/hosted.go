// Package hosted stands in for hosted Redis services. It is a proxy on loopback, in front of real servers,
// that enforces the rules that each vendor documents. It has never been compared with a service itself.
//
//	service := hosted.Start(t, hosted.Serverless)
//	rdb := service.Client(t)
//
// It has no transactions, blocking commands or UNSUBSCRIBE.
package hosted

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
)

// A Service is a running stand-in. It stops when its test ends.
type Service struct {
	Rules
	// Addr is the host and port that clients are given.
	Addr string
	// Shards are in the order of their slots, which they share evenly.
	Shards []*Shard

	endpoints []string
	ctx       context.Context
	workers   sync.WaitGroup
	losing    atomic.Bool
	scripts   sync.Map // the hash of a client's script to its *script
}

// Start starts a stand-in, and the servers behind it.
func Start(t testing.TB, rules Rules) *Service {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	s := &Service{Rules: rules, ctx: ctx}
	for range max(rules.Shards, 1) {
		s.Shards = append(s.Shards, startShard(t, s))
	}
	t.Cleanup(func() {
		cancel()
		s.workers.Wait()
	})
	var listeners []net.Listener
	for len(listeners) == 0 || rules.EndpointEach && len(listeners) < len(s.Shards) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		context.AfterFunc(ctx, func() { listener.Close() })
		listeners, s.endpoints = append(listeners, listener), append(s.endpoints, listener.Addr().String())
	}
	s.Addr = s.endpoints[0]
	for i, listener := range listeners {
		s.workers.Go(func() { s.accept(listener, i) })
	}
	return s
}

func (s *Service) accept(listener net.Listener, endpoint int) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		s.workers.Go(func() { s.serve(conn, endpoint) })
	}
}

// URL returns the service's redis:// URL.
func (s *Service) URL() string { return "redis://" + s.Addr }

// Client returns the kind of client that the service calls for, with default options, closed when the test ends.
func (s *Service) Client(t testing.TB) redis.UniversalClient {
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{s.Addr}, IsClusterMode: s.Cluster})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

// ShardOf returns the shard that holds a key or a channel.
func (s *Service) ShardOf(key string) *Shard { return s.Shards[s.indexOf(key)] }

func (s *Service) indexOf(key string) int { return Slot(key) * len(s.Shards) / slotCount }
