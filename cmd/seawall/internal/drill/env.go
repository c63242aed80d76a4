package drill

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/admin/connect"
)

// ownConnections are for the drill's writes and checks, which it makes one at a time.
const ownConnections = 2

// An undoList is what must be closed or removed, last first.
type undoList []func() error

func (u *undoList) add(step func() error) { *u = append(*u, step) }

func (u *undoList) run() (err error) {
	for _, step := range slices.Backward(*u) {
		err = errors.Join(err, step())
	}
	return err
}

// An env is the database and the Redis that all the drills of one run use.
type env struct {
	options Options
	name    string // random, and the start of every key and table

	database *connect.Database
	db       *sql.DB   // the drill's own
	pools    []*sql.DB // the instances'
	products table
	rdb      redis.UniversalClient // nil without Options.Redis

	startStore func(Drill) (storeServer, error)
	undo       undoList
}

func openEnv(ctx context.Context, options Options) (*env, error) {
	s := &env{options: options, name: "seawall_drill_" + strings.ToLower(rand.Text()[:10])}
	err := s.openStore(ctx)
	if err == nil {
		err = s.openDatabase(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.undo.run())
	}
	return s, nil
}

func (s *env) openStore(ctx context.Context) (err error) {
	if s.options.Redis == nil {
		s.startStore = func(d Drill) (storeServer, error) { return newMemoryServer(d.clients), nil }
		return nil
	}
	if s.rdb, err = s.options.Redis.Open(ctx); err != nil {
		return err
	}
	s.undo.add(s.rdb.Close)
	s.startStore = func(d Drill) (storeServer, error) { return s.newRedisServer(d) }
	if err := s.checkRedis(ctx); err != nil {
		return fmt.Errorf("cannot drill on %s: %w", s.options.Redis, err)
	}
	return nil
}

func (s *env) openDatabase(ctx context.Context) (err error) {
	if s.database = s.options.Database; s.database == nil {
		if s.database, err = s.temporarySQLite(); err != nil {
			return fmt.Errorf("making a temporary database: %w", err)
		}
	}
	if s.db, err = s.database.Open(ctx); err != nil {
		return err
	}
	s.undo.add(s.db.Close)
	s.db.SetMaxOpenConns(ownConnections)
	s.db.SetMaxIdleConns(ownConnections)
	if s.products, err = s.createTable(ctx, "products", &s.undo); err != nil {
		return fmt.Errorf("cannot create a table in %s: %w", s.database, err)
	}
	s.undo.add(s.closePools)
	return nil
}

func (s *env) temporarySQLite() (*connect.Database, error) {
	dir, err := os.MkdirTemp("", s.name)
	if err != nil {
		return nil, err
	}
	s.undo.add(func() error { return os.RemoveAll(dir) })
	file := filepath.Join(dir, "shop.db")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		return nil, err
	}
	return connect.SQLiteFile(file, url.Values{"_pragma": {"journal_mode(WAL)", "synchronous(OFF)"}})
}

// uninterrupted runs a step that Ctrl-C must not cut short: cleaning up, or creating a table, which
// the server could otherwise finish after the table had been dropped.
func uninterrupted(step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	return step(ctx)
}

func (s *env) dropTable(name string) error {
	return uninterrupted(func(ctx context.Context) error {
		if _, err := s.db.ExecContext(ctx, "DROP TABLE IF EXISTS "+name); err != nil {
			return fmt.Errorf("the table %s may be left behind: %w", name, err)
		}
		return nil
	})
}
