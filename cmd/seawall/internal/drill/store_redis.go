package drill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/store/hub"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/redisstore"
)

const (
	redisConnections = 64 // in the pools of all the instances
	unlinkBatch      = 500
)

// A redisServer is the user's Redis, under the run's prefix.
type redisServer struct {
	env   *env
	proxy *faultproxy.Proxy // nil unless the store is to fail
	drill Drill
	keys  keyLog
	undo  undoList
}

func (s *env) newRedisServer(d Drill) (*redisServer, error) {
	r := &redisServer{env: s, drill: d, keys: keyLog{prefix: s.name + ":", seen: map[string]bool{}}}
	r.undo.add(r.removeKeys)
	if d.clients != patientClients {
		proxy, err := faultproxy.Start(s.options.Redis.Options().Addr)
		if err != nil {
			return nil, err
		}
		r.proxy = proxy
		r.undo.add(proxy.Close)
	}
	return r, nil
}

// checkRedis refuses a server that would make both sides bypass it, and so look like a broken promise.
func (s *env) checkRedis(ctx context.Context) (err error) {
	info, err := s.rdb.Info(ctx, "cluster").Result()
	if err != nil {
		return err
	}
	if strings.Contains(info, "cluster_enabled:1") {
		return errors.New("it is a node of a Cluster, and the drill needs a standalone server")
	}
	r, err := s.newRedisServer(Drill{})
	if err != nil {
		return err
	}
	if err := r.plainClient().set(ctx, map[string][]byte{"probe": nil}, time.Second); err != nil {
		_ = r.close() // a server that refuses the write refuses its removal too
		return err
	}
	defer func() { err = errors.Join(err, r.close()) }()
	client, err := r.seawallClient()
	if err == nil {
		_, err = hub.Of(client).Survey(ctx, store.DefaultSource)
	}
	return err
}

func (r *redisServer) client() *redis.Client {
	options := r.env.options.Redis.Options()
	if r.proxy != nil {
		options.Addr = r.proxy.Addr()
	}
	switch r.drill.clients {
	case patientClients:
		tryOnce(options, longStoreTimeout)
	case failFastClients:
		tryOnce(options, shortStoreTimeout)
	case defaultClients:
	}
	options.PoolSize = redisConnections / r.drill.instances()
	options.PipelinePoolSize = -1 // pipelines share that pool
	// A command that Ctrl-C abandoned could write its key after the keys had been removed.
	options.ContextTimeoutEnabled = false
	client := redis.NewClient(options)
	client.AddHook(&r.keys)
	r.undo.add(client.Close)
	return client
}

func tryOnce(options *redis.Options, timeout time.Duration) {
	options.DialTimeout, options.ReadTimeout, options.WriteTimeout, options.PoolTimeout = timeout, timeout, timeout, timeout
	options.MaxRetries, options.DialerRetries = -1, 1
}

func (r *redisServer) plainClient() keyValue { return redisKeyValue{r.client(), r.keys.prefix} }

func (r *redisServer) seawallClient() (seawall.Store, error) {
	cfg := redisstore.Config{Prefix: r.env.name, Logger: quiet}
	if r.drill.clients == patientClients {
		cfg.Timeout, cfg.MarkerTTL = longStoreTimeout, longTTL
	}
	s, err := redisstore.New(r.client(), cfg)
	if err != nil {
		return nil, err
	}
	r.undo.add(s.Close)
	return s, nil
}

func (r *redisServer) fail(f fault) {
	switch f {
	case dead:
		r.proxy.Cut()
	case hung:
		r.proxy.Hang()
	}
}

func (r *redisServer) resume() { r.proxy.Restore() }

func (r *redisServer) restart() {
	r.proxy.DropConnections()
	r.proxy.Restore()
}

func (r *redisServer) close() error { return r.undo.run() }

func (r *redisServer) removeKeys() error {
	return uninterrupted(func(ctx context.Context) error {
		for batch := range slices.Chunk(r.keys.list(), unlinkBatch) {
			if err := r.env.rdb.Unlink(ctx, batch...).Err(); err != nil {
				return fmt.Errorf("keys that start with %s may be left behind: %w", r.keys.prefix, err)
			}
		}
		return nil
	})
}

// A keyLog is a go-redis hook that notes each name under the prefix before it is sent. Those keys,
// Seawall's own among them, can then be removed without scanning a server that may hold millions.
type keyLog struct {
	prefix string
	mu     sync.Mutex
	seen   map[string]bool
}

func (l *keyLog) DialHook(next redis.DialHook) redis.DialHook { return next }

func (l *keyLog) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		l.note(cmd)
		return next(ctx, cmd)
	}
}

func (l *keyLog) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		l.note(cmds...)
		return next(ctx, cmds)
	}
}

func (l *keyLog) note(cmds ...redis.Cmder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cmd := range cmds {
		for _, arg := range cmd.Args() {
			if text, ok := arg.(*string); ok { // as redisstore passes a batch's keys
				arg = *text
			}
			if key, ok := arg.(string); ok && strings.HasPrefix(key, l.prefix) {
				l.seen[key] = true
			}
		}
	}
}

func (l *keyLog) list() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.seen))
}

type redisKeyValue struct {
	client *redis.Client
	prefix string
}

func (r redisKeyValue) get(ctx context.Context, key string) ([]byte, error) {
	return r.client.Get(ctx, r.prefix+key).Bytes()
}

func (r redisKeyValue) set(ctx context.Context, values map[string][]byte, ttl time.Duration) error {
	pipe := r.client.Pipeline()
	for key, data := range values {
		pipe.Set(ctx, r.prefix+key, data, ttl)
	}
	_, err := pipe.Exec(ctx)
	return err
}

func (r redisKeyValue) delete(ctx context.Context, key string) error {
	return r.client.Del(ctx, r.prefix+key).Err()
}

func (r redisKeyValue) tag(ctx context.Context, key string, sets []string, ttl time.Duration) error {
	pipe := r.client.Pipeline()
	for _, set := range sets {
		pipe.SAdd(ctx, r.prefix+set, r.prefix+key)
		pipe.Expire(ctx, r.prefix+set, 2*ttl)
	}
	_, err := pipe.Exec(ctx)
	return err
}

func (r redisKeyValue) deleteTagged(ctx context.Context, set string) error {
	members, err := r.client.SMembers(ctx, r.prefix+set).Result()
	if err != nil {
		return err
	}
	return r.client.Del(ctx, append(members, r.prefix+set)...).Err()
}
