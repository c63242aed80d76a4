package linkbench

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"golang.org/x/sync/singleflight"
)

// absent is what plain and rueidisaside store for a row that does not exist.
const absent = "-"

// encode returns what to store for a load's result.
func encode(value any, err error) ([]byte, error) {
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return []byte(absent), nil
	case err != nil:
		return nil, err
	}
	return json.Marshal(value)
}

func decode[V any](data []byte) (value V, err error) {
	if string(data) == absent {
		return value, sql.ErrNoRows
	}
	err = json.Unmarshal(data, &value)
	return value, err
}

func openPlain(s setup) (*cache, error) {
	client := redis.NewClient(&redis.Options{Addr: s.redisAddr, PoolSize: s.redisPool})
	return plainOn(client, client, s), nil
}

func openPipelined(s setup) (*cache, error) {
	owner := redis.NewClient(&redis.Options{Addr: s.redisAddr})
	client, err := owner.AutoPipeline()
	if err != nil {
		return nil, errors.Join(err, owner.Close())
	}
	return plainOn(client, owner, s), nil
}

func plainOn(client redis.Cmdable, owner *redis.Client, s setup) *cache {
	c := &cache{
		node:  plainReader(client, nodeFamily, s.source.node),
		list:  plainReader(client, listFamily, s.source.list),
		count: plainReader(client, countFamily, s.source.count),
		close: func() { owner.Close() },
	}
	return c.invalidatingAfterCommit(s.db, func(ctx context.Context, changed change) error {
		return client.Del(ctx, changed.texts()...).Err()
	})
}

func plainReader[V any](client redis.Cmdable, f family, load loader[V]) reader[V] {
	var flights singleflight.Group
	return func(ctx context.Context, k key) (V, bool, error) {
		text := item{f, k}.text()
		if data, err := client.Get(ctx, text).Bytes(); err == nil {
			value, err := decode[V](data)
			return value, false, err
		}
		loaded, err, _ := flights.Do(text, func() (any, error) {
			value, loadErr := load(ctx, k)
			if data, err := encode(value, loadErr); err == nil {
				client.Set(ctx, text, data, ttl) // a failed fill does not fail the read
			}
			return value, loadErr
		})
		return loaded.(V), false, err
	}
}

func openRueidis(s setup) (*cache, error) {
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{s.redisAddr}, ForceSingleClient: true},
	})
	if err != nil {
		return nil, err
	}
	c := &cache{
		node:  rueidisReader(client, nodeFamily, s.source.node),
		list:  rueidisReader(client, listFamily, s.source.list),
		count: rueidisReader(client, countFamily, s.source.count),
		close: client.Close,
	}
	return c.invalidatingAfterCommit(s.db, func(ctx context.Context, changed change) error {
		rdb := client.Client() // its own Del takes one key
		return rdb.Do(ctx, rdb.B().Del().Key(changed.texts()...).Build()).Error()
	}), nil
}

// rueidisReader can't tell where a hit came from, so any answer counts as the local tier's.
func rueidisReader[V any](client rueidisaside.CacheAsideClient, f family, load loader[V]) reader[V] {
	return func(ctx context.Context, k key) (value V, local bool, _ error) {
		text, err := client.Get(ctx, ttl, item{f, k}.text(), func(ctx context.Context, _ string) (string, error) {
			data, err := encode(load(ctx, k))
			return rueidis.BinaryString(data), err
		})
		if err == nil {
			value, err = decode[V]([]byte(text))
		}
		return value, true, err
	}
}
