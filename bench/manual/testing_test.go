package manual

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/seawalltest"
)

type shop struct {
	t        *testing.T
	products productCache
}

func newShop(t *testing.T, store seawall.Store) shop {
	products, err := newProducts(store, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { products.Close() })
	return shop{t, products}
}

func (s shop) Rename(ctx context.Context, id int64, _ string) {
	if err := s.products.Invalidate(ctx, id); err != nil {
		s.t.Error(err)
	}
}

func TestRename(t *testing.T) {
	store := seawalltest.NewStore(t)
	shop := newShop(t, store) // your code, with store as each cache's and outbox's Store

	shop.Rename(t.Context(), 42, "desk")
	store.WantInvalidated(shop.products.Ref(42))

	end := store.Outage()
	if _, err := shop.products.Get(t.Context(), 42); err != nil {
		t.Errorf("with Redis down: %v", err)
	}
	end()

	seawalltest.CheckCodec(t, seawall.Config[int64, Product]{}, Product{Name: "desk"})
}

type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestErrorOnMiniredisPointsToSeawalltest(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	defer client.Close()
	logged := make(logLines, 100)
	store, err := redisstore.New(client, redisstore.Config{Logger: slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelError}))})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	products := newShop(t, store).products
	if _, err := products.Get(t.Context(), 42); err != nil {
		t.Errorf("the read failed: %v", err)
	}
	if len(logged) != 1 || !strings.Contains(<-logged, "seawalltest") {
		t.Error("the read did not log that nothing can be cached")
	}
	err = products.Invalidate(t.Context(), 42)
	if err == nil || !strings.Contains(err.Error(), "miniredis") || !strings.Contains(err.Error(), "seawalltest") {
		t.Errorf("got %v, want an error that names miniredis and seawalltest", err)
	}
}
