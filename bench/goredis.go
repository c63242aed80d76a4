package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

// commands is what a go-redis client and its auto-pipeliner have in common.
type commands interface {
	redis.StringCmdable
	Del(ctx context.Context, keys ...string) *redis.IntCmd
}

type transport bool

const (
	pooled    transport = false
	pipelined transport = true
)

// open builds a contender's instances on a go-redis client each, which it closes with them.
func (t transport) open(build func(setup, commands) *instance) func(setup) (*instance, error) {
	return func(s setup) (*instance, error) {
		options := &redis.Options{Addr: s.addr, PoolSize: cmp.Or(s.connections, s.goroutines)}
		if s.timeout != 0 {
			options.DialTimeout, options.ReadTimeout, options.PoolTimeout = s.timeout, s.timeout, s.timeout
			options.MaxRetries, options.DialerRetries, options.DialerRetryTimeout = -1, 1, time.Millisecond
		}
		client := redis.NewClient(options)
		var rdb commands = client
		if t == pipelined {
			// go-redis documents this preset as the fastest for blocking callers on a fast link.
			pipeliner, err := client.AutoPipeline()
			if err != nil {
				client.Close()
				return nil, err
			}
			rdb = pipeliner
		}
		in := build(s, rdb)
		in.close = func() { in.fills.Wait(); client.Close() }
		return in, nil
	}
}

// plain is cache-aside as most applications write it.
type plain struct {
	setup
	rdb     commands
	flights singleflight.Group
	conns   chan struct{} // those of the database's pool that are in use
}

func newPlain(s setup, rdb commands) *instance {
	p := &plain{setup: s, rdb: rdb, conns: make(chan struct{}, s.pool)}
	return &instance{
		get: p.get, getMany: p.getMany,
		invalidate: func(ctx context.Context, id int64) error { return rdb.Del(ctx, s.key(id)).Err() },
	}
}

func (p *plain) get(ctx context.Context, id int64) (product, error) {
	key := p.key(id)
	if data, err := p.rdb.Get(ctx, key).Bytes(); err == nil {
		return p.decode(data)
	}
	loaded, err, _ := p.flights.Do(key, func() (any, error) {
		value, err := p.query(ctx, id)
		if err != nil {
			return value, err
		}
		data, err := json.Marshal(value)
		if err == nil {
			p.rdb.Set(ctx, key, data, ttl) // a failed fill does not fail the read
		}
		return value, err
	})
	return loaded.(product), err
}

func (p *plain) query(ctx context.Context, id int64) (product, error) {
	if p.pool > 0 {
		select {
		case p.conns <- struct{}{}:
			defer func() { <-p.conns }()
		case <-ctx.Done():
			return product{}, ctx.Err()
		}
	}
	return p.origin.load(id)
}

func (p *plain) getMany(ctx context.Context, ids []int64) (map[int64]product, error) {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = p.key(id)
	}
	replies, err := p.rdb.MGet(ctx, keys...).Result()
	if err != nil {
		return nil, err
	}
	values := make(map[int64]product, len(ids))
	for i, reply := range replies {
		data, _ := reply.(string) // a miss then fails to decode
		var value product
		if err := json.Unmarshal([]byte(data), &value); err != nil {
			return nil, fmt.Errorf("%s: %w", keys[i], err)
		}
		values[ids[i]] = value
	}
	return values, nil
}

func newRedisCache(s setup, rdb commands) *instance {
	options := &rediscache.Options{Redis: rdb, Marshal: json.Marshal, Unmarshal: json.Unmarshal}
	if s.ourJSON {
		options.Unmarshal = func(data []byte, into any) (err error) {
			*into.(*product), err = s.decode(data)
			return err
		}
	}
	if s.local {
		options.LocalCache = rediscache.NewTinyLFU(s.localSize(), ttl)
	}
	cache := rediscache.New(options)
	return &instance{
		get: func(ctx context.Context, id int64) (value product, err error) {
			err = cache.Once(&rediscache.Item{
				Ctx: ctx, Key: s.key(id), Value: &value, TTL: ttl,
				Do: func(*rediscache.Item) (any, error) { return s.origin.load(id) },
			})
			return value, err
		},
		invalidate: func(ctx context.Context, id int64) error { return cache.Delete(ctx, s.key(id)) },
	}
}
