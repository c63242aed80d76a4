package manual

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/viccon/sturdyc"

	"github.com/seawall-go/seawall"
)

type Product struct {
	ID   int64
	Name string
}

func queryProduct(_ context.Context, id int64) (Product, error) {
	if id != 42 {
		return Product{}, sql.ErrNoRows
	}
	return Product{ID: id, Name: "lamp"}, nil
}

func queryProducts(context.Context, []int64) (map[int64]Product, error) { return nil, nil }

func queryProductsByText(context.Context, []string) (map[string]Product, error) { return nil, nil }

type productCache = *seawall.Cache[int64, Product]

// Nothing calls the examples that only have to compile.
var _ = []any{byHand, byHandAfter, withRedisCache, withRedisCacheAfter, withSturdyc, withSturdycAfter, withGoZeroAfter}

func byHand(ctx context.Context, rdb *redis.Client, id int64) (product Product, err error) {
	key := fmt.Sprint("product:", id)
	if data, err := rdb.Get(ctx, key).Bytes(); err == nil && json.Unmarshal(data, &product) == nil {
		return product, nil
	}
	if product, err = queryProduct(ctx, id); err == nil {
		data, _ := json.Marshal(product)
		rdb.Set(ctx, key, data, time.Hour)
	}
	return product, err
}

func newProducts(store seawall.Store, db *seawall.Origin) (productCache, error) {
	products, err := seawall.New(seawall.Config[int64, Product]{
		Name: "product", TTL: time.Hour, Store: store, Origin: db, Load: queryProduct,
	})
	return products, err
}

func byHandAfter(ctx context.Context, products productCache, id int64) (Product, error) {
	return products.Get(ctx, id)
}

func withRedisCache(ctx context.Context, cache *rediscache.Cache, id int64) (product Product, err error) {
	err = cache.Once(&rediscache.Item{
		Ctx: ctx, Key: fmt.Sprint("product:", id), Value: &product, TTL: time.Hour,
		Do: func(item *rediscache.Item) (any, error) { return queryProduct(item.Context(), id) },
	})
	return product, err
}

func withRedisCacheAfter(ctx context.Context, products productCache, id int64) (product Product, err error) {
	product, err = products.GetOrLoad(ctx, id, func(ctx context.Context) (Product, error) {
		return queryProduct(ctx, id)
	})
	return product, err
}

type sqlSession interface {
	QueryRowCtx(ctx context.Context, v any, query string, args ...any) error
}

func withGoZeroAfter(ctx context.Context, products productCache, conn sqlSession, id int64) (product Product, err error) {
	product, err = products.GetOrLoad(ctx, id, func(ctx context.Context) (product Product, err error) {
		err = conn.QueryRowCtx(ctx, &product, "SELECT id, name FROM products WHERE id = ?", id)
		return product, err
	})
	return product, err
}

func withSturdyc(ctx context.Context, client *sturdyc.Client[Product], id int64, idTexts []string) (Product, map[string]Product, error) {
	product, err := client.GetOrFetch(ctx, strconv.FormatInt(id, 10), func(ctx context.Context) (Product, error) {
		return queryProduct(ctx, id)
	})
	byID, batchErr := client.GetOrFetchBatch(ctx, idTexts, client.BatchKeyFn("product"), queryProductsByText)
	return product, byID, errors.Join(err, batchErr)
}

func withSturdycAfter(ctx context.Context, id int64, ids []int64) (Product, map[int64]Product, error) {
	products, err := seawall.New(seawall.Config[int64, Product]{
		Name: "product", TTL: time.Hour, Load: queryProduct, LoadMany: queryProducts, Local: &seawall.LocalConfig{},
	})
	if err != nil {
		return Product{}, nil, err
	}
	product, err := products.Get(ctx, id)
	byID, batchErr := products.GetMany(ctx, ids)
	return product, byID, errors.Join(err, batchErr)
}
