package linkbench

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// fillCallers is enough to keep Redis busy while a cache is filled.
const fillCallers = 64 * instances

// A deployment is one contender's servers: a Redis of its own, and its own copy of the graph.
type deployment struct {
	*run
	contender
	graph  graph
	dbName string
	redis  *testserver.RedisServer
	admin  *redis.Client
	empty  float64 // Redis's memory before it held anything

	link    route
	proxies []*faultproxy.Proxy
}

// A route is where instances find their servers.
type route struct{ redis, db string }

func (r *run) deploy(c contender, at setting, template *testserver.Database) *deployment {
	d := &deployment{run: r, contender: c, graph: graph{at.nodes}, dbName: testserver.Prefix(), redis: r.startRedis(r.t)}
	d.admin = redis.NewClient(d.redis.Options())
	d.empty = r.redisMemory(d.admin)
	_, err := r.catalog.Exec("CREATE DATABASE " + d.dbName + " TEMPLATE " + template.Name + r.copyStrategy())
	r.must("copying the graph", err)
	d.link = route{d.reach(d.redis.Addr, at.roundTrip), d.reach(r.postgres.Addr, at.roundTrip)}
	return d
}

// copyStrategy has PostgreSQL copy files, as it did before release 15, and not log every page.
func (r *run) copyStrategy() string {
	if version, _ := strconv.Atoi(r.postgresSetting("server_version_num")); version < 15_0000 {
		return ""
	}
	return " STRATEGY FILE_COPY"
}

func (r *run) postgresSetting(name string) (value string) {
	r.must(name, r.catalog.QueryRow("SELECT current_setting($1)", name).Scan(&value))
	return value
}

func (d *deployment) reach(addr string, roundTrip time.Duration) string {
	if roundTrip == 0 {
		return addr
	}
	proxy := testserver.Proxy(d.t, addr)
	proxy.Slow(roundTrip, 0)
	d.proxies = append(d.proxies, proxy)
	return proxy.Addr()
}

func (d *deployment) close() {
	for _, proxy := range d.proxies {
		proxy.Close()
	}
	d.admin.Close()
	d.redis.Kill()
	_, err := d.catalog.Exec("DROP DATABASE " + d.dbName + " WITH (FORCE)")
	d.must("dropping a copy of the graph", err)
}

func (d *deployment) openDatabase(addr string, connections int) *database {
	config, err := pgx.ParseConfig(d.catalogDB.Via(addr).DSN)
	d.must("the database's address", err)
	config.Database = d.dbName
	return openDatabase(config, connections)
}

func (d *deployment) openDatabases(addr string) (dbs [instances]*database) {
	for i := range dbs {
		dbs[i] = d.openDatabase(addr, d.dbPool)
	}
	return dbs
}

// openService starts a contender's instances. They load from their databases, unless from is given.
func (r *run) openService(c contender, redisAddr string, redisPool int, dbs [instances]*database, from source) *service {
	s := &service{dbs: dbs}
	for i, db := range dbs {
		with := setup{instance: i, redisAddr: redisAddr, db: db, source: from, redisPool: redisPool, dbPool: r.dbPool, timeout: r.timeout}
		if from == nil {
			with.source = db
		}
		var err error
		s.caches[i], err = c.open(with)
		r.must(c.name, err)
	}
	return s
}

// fill puts Redis in a plan's first state, through the contender's own reads. The instances that do it are then closed,
// since their local tiers would hold just what is about to be read.
func (d *deployment) fill(p *plan) {
	if d.name == nameNone {
		return
	}
	filler, from := d.contender, &graphSource{graph: d.graph}
	if d.tags {
		filler.open = seawallOptions{}.open // the same entries, and an invalidation that needs no transaction
	}
	s := d.openService(filler, d.redis.Addr, d.callers, d.openDatabases(d.postgres.Addr), from)
	defer s.close()
	ctx := d.t.Context()
	if d.tags {
		d.must(d.name, s.leaveEnded(ctx, p.ended))
	}
	d.must(d.name, s.readUntilCached(ctx, p.cached, from))
}

func (s *service) readAll(ctx context.Context, n int, itemAt func(int) item) error {
	return inParallel(ctx, fillCallers, n, func(ctx context.Context, instance, i int) error {
		_, _, err := s.caches[instance].read(ctx, itemAt(i))
		return err
	})
}

// readUntilCached reads the items until a whole pass needs no load.
func (s *service) readUntilCached(ctx context.Context, items []item, from *graphSource) error {
	for pass := range 20 {
		before := from.loads.Load()
		if err := s.readAll(ctx, len(items), func(i int) item { return items[i] }); err != nil || from.loads.Load() == before {
			return err
		}
		time.Sleep(time.Duration(pass) * 10 * time.Millisecond) // a strict cache stores nothing in its first moments
	}
	return errors.New("it keeps loading items that it has read before")
}

// leaveEnded caches items and invalidates them. An entry that a tag has ended stays in Redis, where it takes memory
// and is read by the next miss; a peer's DEL leaves nothing.
func (s *service) leaveEnded(ctx context.Context, items []item) error {
	if err := s.readAll(ctx, len(items), func(i int) item { return items[i] }); err != nil {
		return err
	}
	return inParallel(ctx, fillCallers, len(items), func(ctx context.Context, instance, i int) error {
		changed := change{key: items[i].key}
		changed.versions[items[i].family] = 1
		if items[i].family == listFamily && i%5 < 3 { // the share of a list's writes that add or delete a link, and so name its tag
			changed.versions[countFamily] = 1
		}
		return s.caches[instance].invalidate(ctx, changed)
	})
}

// fillLocalTiers has each instance read its part of a plan's first state, which is in Redis by now.
func (s *service) fillLocalTiers(ctx context.Context, callers int, p *plan) error {
	for instance, items := range p.local {
		err := inParallel(ctx, callers, len(items), func(ctx context.Context, _, i int) error {
			_, _, err := s.caches[instance].read(ctx, items[i])
			return err
		})
		if err != nil {
			return fmt.Errorf("filling a local tier: %w", err)
		}
	}
	return nil
}
