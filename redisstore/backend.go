package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/rediskeys"
	"github.com/seawall-go/seawall/internal/store"
)

const (
	// slowFactor times the store's timeout bounds what no reader waits for: a heartbeat, a step of
	// a clear or a rebuild, and the socket of a call that has been abandoned.
	slowFactor = 4

	topologyInterval = time.Second
)

var errNoTopology = fmt.Errorf("%w: the cluster's slots are not known yet", store.ErrUnavailable)

// backend is the store.Backend on Redis: a node for each primary, and the routing among them.
type backend struct {
	cfg     Config
	keys    rediskeys.Space
	sizes   sizes
	single  *node                // nil in Cluster
	cluster *redis.ClusterClient // nil otherwise

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	view      atomic.Pointer[view]
	routable  atomic.Bool // the cluster client knows its slots, so routing a key does no I/O
	following atomic.Bool
	warnMute  sync.Once
	warnLua   sync.Once
	remap     chan struct{}
	listeners atomic.Pointer[[]store.Listener]

	mu    sync.Mutex // guards the set of nodes and their health
	nodes map[*redis.Client]*node
}

var _ store.Backend = (*backend)(nil)

func startBackend(rdb redis.UniversalClient, cfg Config) (*backend, error) {
	b := &backend{
		cfg: cfg, keys: rediskeys.Under(cfg.Prefix),
		remap: make(chan struct{}, 1), nodes: map[*redis.Client]*node{},
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.view.Store(&view{replaced: make(chan struct{})})
	b.listeners.Store(&[]store.Listener{})
	if client, ok := rdb.(*redis.Client); ok {
		b.routable.Store(true)
		b.nodeOf(client)
	} else {
		b.cluster = rdb.(*redis.ClusterClient)
		b.workers.Go(b.followTopology)
	}
	b.awaitView(2*b.cfg.Timeout, func(v *view) bool { return v.probed })
	if b.single != nil && errors.Is(b.single.failure(), errReplica) {
		b.Close()
		return nil, errReplica
	}
	return b, nil
}

// awaitView gives a server that is up the time to be seen, so that the first reads use it.
func (b *backend) awaitView(most time.Duration, ready func(*view) bool) {
	for deadline := mono.Now().Add(most); !ready(b.view.Load()) && mono.Now() < deadline; {
		time.Sleep(time.Millisecond)
	}
}

func (b *backend) Available() bool { return b.view.Load().available && b.ctx.Err() == nil }

func (b *backend) Answered() mono.Instant { return b.view.Load().answered }

func (b *backend) Close() {
	b.mu.Lock()
	b.cancel()
	b.refreshView()
	b.mu.Unlock()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		b.workers.Wait()
	}()
	// The store's own sockets time out before this. Asking a hung Cluster node for the slots, or a
	// hung sentinel for the primary, takes as long as the client allows, which may be for ever.
	_ = mono.Wait(context.Background(), stopped, (slowFactor+1)*b.cfg.Timeout)
}

// spawn runs a goroutine that Close waits for. It reports false if the store is closed.
func (b *backend) spawn(work func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return false
	}
	b.workers.Go(work)
	return true
}

// route returns the primary that holds a key.
func (b *backend) route(key string) (*node, error) {
	if b.single != nil {
		return b.single, nil
	}
	if !b.routable.Load() {
		return nil, errNoTopology
	}
	client, err := b.cluster.MasterForKey(b.ctx, key)
	if err != nil {
		return nil, unavailable(err)
	}
	if n := b.view.Load().byClient[client]; n != nil {
		return n, nil
	}
	async.Nudge(b.remap)
	return b.nodeOf(client), nil
}

func (b *backend) nodeOf(client *redis.Client) *node {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.nodes[client] == nil {
		n := newNode(b, client)
		b.nodes[client] = n
		if b.cluster == nil {
			b.single = n // before its goroutines start
		}
		b.refreshView()
		if b.ctx.Err() == nil {
			b.workers.Go(n.beat)
			b.workers.Go(n.listen)
		}
	}
	return b.nodes[client]
}

// followTopology keeps a node for each of the cluster's primaries, and for no other server.
func (b *backend) followTopology() {
	for {
		b.remapNodes()
		if mono.Sleep(b.ctx, probeInterval) != nil {
			return
		}
		if b.Available() {
			_ = mono.Wait(b.ctx, b.remap, topologyInterval)
		}
	}
}

func (b *backend) remapNodes() {
	primaries, err := b.primaries()
	if err != nil {
		return
	}
	for client := range primaries {
		b.nodeOf(client)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for client, n := range b.nodes {
		if !primaries[client] {
			n.cancel()
			delete(b.nodes, client)
			b.dropAll() // its link may not have passed everything on
		}
	}
	b.routable.Store(true)
	b.refreshView()
}

// primaries returns the servers that own a slot. go-redis also lists those that own none, such as a
// new node, or a dead one whose replica has taken over.
func (b *backend) primaries() (map[*redis.Client]bool, error) {
	var mu sync.Mutex
	listed, owners := map[*redis.Client]bool{}, map[*redis.Client]bool{}
	err := b.cluster.ForEachMaster(b.ctx, func(_ context.Context, client *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		listed[client] = true
		return nil
	})
	// The keys of two bytes reach every slot.
	for i := 0; i < 1<<16 && len(owners) < len(listed); i++ {
		owner, err := b.cluster.MasterForKey(b.ctx, string([]byte{byte(i >> 8), byte(i)}))
		if err != nil {
			return listed, nil // a slot's owner has failed, and must go on counting
		}
		owners[owner] = true
	}
	return owners, err
}

// eval runs a script on the primary that holds its first key.
func (b *backend) eval(ctx context.Context, s *script, keyCount int, operands ...any) ([]string, error) {
	n, err := b.route(operands[0].(string))
	if err != nil {
		return nil, err
	}
	return n.eval(ctx, s, keyCount, operands...)
}

// do runs commands on the primary that holds a key.
func (b *backend) do(ctx context.Context, key string, cmds ...redis.Cmder) error {
	n, err := b.route(key)
	if err != nil {
		return err
	}
	return n.do(ctx, cmds...)
}

func (b *backend) JoinFleet(ctx context.Context, fleet, instance string, ttl time.Duration) (int, error) {
	reply, err := b.eval(ctx, joinFleetScript, 1, b.keys.Fleet(fleet), instance, ttl.Milliseconds())
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(reply[0])
}

func unavailable(cause error) error { return fmt.Errorf("%w: %v", store.ErrUnavailable, cause) } //nolint:errorlint // a timeout of the store's must not pass for the caller's own

// number reads a decimal that one of the scripts wrote.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
