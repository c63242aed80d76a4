package gormtest

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.uber.org/goleak"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/outbox"
	"github.com/seawall-go/seawall/redisstore"
)

func TestMain(m *testing.M) {
	// GORM never stops the goroutine of its statement cache.
	testserver.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

type product struct{ ID, Stock int64 }

func TestGORMTransactions(t *testing.T) {
	t.Run("postgres", func(t *testing.T) {
		check(t, outbox.Postgres, postgres.Open(testserver.SharedPostgres(t).DSN), &gorm.Config{})
	})
	t.Run("postgres with prepared statements", func(t *testing.T) {
		check(t, outbox.Postgres, postgres.Open(testserver.SharedPostgres(t).DSN), &gorm.Config{PrepareStmt: true})
	})
	t.Run("mysql", func(t *testing.T) {
		check(t, outbox.MySQL, mysql.Open(testserver.SharedMySQL(t).DSN), &gorm.Config{})
	})
}

func check(t *testing.T, dialect outbox.Dialect, dialector gorm.Dialector, cfg *gorm.Config) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	db, err := gorm.Open(dialector, cfg)
	must(err)
	pool, err := db.DB()
	must(err)
	defer pool.Close()
	must(db.AutoMigrate(&product{}))
	must(db.Create(&product{ID: 1, Stock: 10}).Error)

	store, err := redisstore.New(testserver.Redis(t).Client(t), redisstore.Config{Timeout: 5 * time.Second})
	must(err)
	defer store.Close()
	products, err := seawall.New(seawall.Config[int64, product]{
		Name: "product", TTL: time.Hour, Store: store,
		IsNotFound: func(err error) bool { return errors.Is(err, gorm.ErrRecordNotFound) },
		Load: func(ctx context.Context, id int64) (product, error) {
			return gorm.G[product](db).Where("id = ?", id).First(ctx)
		},
	})
	must(err)
	defer products.Close()
	box, err := outbox.New(pool, outbox.Config{Dialect: dialect, Store: store})
	must(err)
	must(box.Migrate(ctx))

	read := func() int64 {
		p, err := products.Get(ctx, 1)
		must(err)
		return p.Stock
	}
	want := func(stock, backlog int64) {
		t.Helper()
		status, err := box.Status(ctx)
		must(err)
		if got := read(); got != stock || status.Backlog != backlog {
			t.Fatalf("stock %d and backlog %d, want %d and %d", got, status.Backlog, stock, backlog)
		}
	}
	setStock := func(stock int64, outcome error) error {
		return db.Transaction(func(tx *gorm.DB) error {
			must(tx.Model(&product{ID: 1}).Update("stock", stock).Error)
			must(box.Enqueue(ctx, tx.Statement.ConnPool, products.Ref(1)))
			return outcome
		})
	}

	want(10, 0)
	if failure := errors.New("roll back"); !errors.Is(setStock(9, failure), failure) {
		t.Fatal("the transaction did not fail")
	}
	want(10, 0)

	must(setStock(8, nil))
	want(10, 1)
	box.Deliver(ctx, products.Ref(1))
	want(8, 1)

	must(setStock(7, nil))
	want(8, 2)
	relayCtx, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- box.Run(relayCtx) }()
	testserver.Eventually(t, "the relay to deliver", func() bool { return box.Stats().Publications > 0 })
	stop()
	must(<-stopped)
	want(7, 0)

	// GORM inside the outbox's own transaction.
	for range 2 {
		_, err := box.WriteOnce(ctx, "order-1", func(tx *outbox.Tx) error {
			session := db.Session(&gorm.Session{Context: ctx, SkipDefaultTransaction: true})
			session.Statement.ConnPool = tx
			tx.Invalidate(products.Ref(1))
			return session.Model(&product{ID: 1}).Update("stock", gorm.Expr("stock - 1")).Error
		})
		must(err)
		want(6, 0)
	}

	must(box.Track(ctx, func(tracker *outbox.Tracker) error {
		return db.Transaction(func(tx *gorm.DB) error {
			must(tx.Model(&product{ID: 1}).Update("stock", 5).Error)
			return tracker.Enqueue(ctx, tx.Statement.ConnPool, products.Ref(1))
		})
	}))
	want(5, 1)

	if _, err := products.Get(ctx, 2); !errors.Is(err, seawall.ErrNotFound) {
		t.Errorf("an absent row gave %v", err)
	}
}
