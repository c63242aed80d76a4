//go:build gozero

package linkbench

import (
	"context"
	"database/sql"
	"net"
	"slices"
	"strings"

	"github.com/zeromicro/go-zero/core/logx"
	zerocache "github.com/zeromicro/go-zero/core/stores/cache"
	"github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/syncx"
)

func init() {
	logx.Disable()
	afterPlain := 1 + slices.IndexFunc(contenders, func(c contender) bool { return c.name == namePlain })
	contenders = slices.Insert(contenders, afterPlain, contender{
		name: "go-zero", about: "a cache node with logging off, whose pool can't be set; one DEL after the commit", open: openGoZero,
	})
}

func openGoZero(s setup) (*cache, error) {
	host, port, err := net.SplitHostPort(s.redisAddr)
	if err != nil {
		return nil, err
	}
	// go-zero has one pool for each spelling of an address, so leading zeros give each instance its own.
	addr := net.JoinHostPort(host, strings.Repeat("0", s.instance)+port)
	client, err := redis.NewRedis(redis.RedisConf{Host: addr, Type: redis.NodeType, NonBlock: true})
	if err != nil {
		return nil, err
	}
	store := zerocache.NewNode(client, syncx.NewSingleFlight(), new(zerocache.Stat), sql.ErrNoRows,
		zerocache.WithExpiry(ttl), zerocache.WithNotFoundExpiry(ttl))
	c := &cache{
		node:  goZeroReader(store, nodeFamily, s.source.node),
		list:  goZeroReader(store, listFamily, s.source.list),
		count: goZeroReader(store, countFamily, s.source.count),
		close: func() {}, // its pools last until the process ends
	}
	return c.invalidatingAfterCommit(s.db, func(ctx context.Context, changed change) error {
		return store.DelCtx(ctx, changed.texts()...)
	}), nil
}

func goZeroReader[V any](store zerocache.Cache, f family, load loader[V]) reader[V] {
	return func(ctx context.Context, k key) (value V, local bool, err error) {
		err = store.TakeCtx(ctx, &value, item{f, k}.text(), func(any) (err error) {
			value, err = load(ctx, k)
			return err
		})
		return value, false, err
	}
}
