package drill

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"
)

// otherQueryInterval is the time between two of the application's other queries, in the whole fleet.
const otherQueryInterval = 5 * time.Millisecond

// openPools gives each instance a pool as large as its share of the budget, which holds plain cache-aside
// to the same load on the database as Seawall. The pools last until a drill has another number of instances.
func (s *env) openPools(ctx context.Context, instances int) error {
	if len(s.pools) == instances {
		return nil
	}
	if err := s.closePools(); err != nil {
		return err
	}
	size := budget / instances
	for range instances {
		pool := sql.OpenDB(s.database.Connector)
		s.pools = append(s.pools, pool)
		pool.SetMaxOpenConns(size)
		pool.SetMaxIdleConns(size)
		if err := connectAll(ctx, pool, size); err != nil {
			return fmt.Errorf("cannot open %d connections to %s: %w", budget, s.database, err)
		}
	}
	return nil
}

func (s *env) closePools() (err error) {
	for _, pool := range s.pools {
		err = errors.Join(err, pool.Close())
	}
	s.pools = nil
	return err
}

// connectAll fills a pool, so that the side which goes first does not pay for connecting.
func connectAll(ctx context.Context, pool *sql.DB, size int) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	var held undoList
	for range size {
		conn, err := pool.Conn(ctx)
		if err != nil {
			return errors.Join(err, held.run())
		}
		held.add(conn.Close)
	}
	return held.run()
}

// startOtherQueries plays the rest of the application, which shares the pools with the caches. Its
// queries come on time however long the earlier ones wait, as those of separate requests do.
func (t *trial) startOtherQueries(ctx context.Context) (stop func()) {
	var running sync.WaitGroup
	stopped := make(chan struct{})
	running.Go(func() {
		ticker := time.NewTicker(otherQueryInterval)
		defer ticker.Stop()
		for number := 0; ; number++ {
			running.Go(func() { t.meter.countOtherQuery(otherQuery(ctx, t.env.pools[number%len(t.fleet)])) })
			select {
			case <-ticker.C:
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		running.Wait()
	}
}

// otherQuery returns how long a trivial query waited for a connection.
func otherQuery(ctx context.Context, pool *sql.DB) (waited time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	began := time.Now()
	conn, err := pool.Conn(ctx)
	waited = time.Since(began)
	if err != nil {
		return waited, err
	}
	defer conn.Close()
	_, err = conn.ExecContext(ctx, "SELECT 1")
	return waited, err
}
