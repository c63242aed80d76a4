package chaos

import (
	"bufio"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/cdc"
	"github.com/seawall-go/seawall/cdc/postgres"
	"github.com/seawall-go/seawall/internal/testing/checker"
	"github.com/seawall-go/seawall/outbox"
	"github.com/seawall-go/seawall/redisstore"
)

// An epoch is the start of a run, in nanoseconds of Unix time.
type epoch int64

func (e epoch) now() checker.Time { return checker.Time(time.Now().UnixNano() - int64(e)) }

// An address is how to reach the store.
type address struct {
	Addrs      []string
	MasterName string
	Detours    map[string]string // the proxy to dial in place of each server
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

func (a address) open(dial dialer) (redis.UniversalClient, *redisstore.Store) {
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: a.Addrs, MasterName: a.MasterName,
		// Small, so that a pool that grows can neither hide a leak nor pass for one.
		ReadBufferSize: 4096, WriteBufferSize: 4096, PipelineReadBufferSize: 4096, PipelineWriteBufferSize: 4096,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return dial(ctx, network, cmp.Or(a.Detours[addr], addr))
		},
	})
	var store *redisstore.Store
	var err error
	// New refuses a replica, which is where Sentinel can lead it during a failover.
	soon(func() bool {
		store, err = redisstore.New(rdb, redisstore.Config{})
		return err == nil
	})
	must(err)
	return rdb, store
}

// A job is what a worker is started with.
type job struct {
	Process  int
	Epoch    epoch
	Dir      string
	DSN      string
	Store    address
	Primary  role // that it writes to
	Workload workload
}

// A workload is how much a worker does.
type workload struct {
	Tick      time.Duration // how often its readers and writers wake
	SweptRows int           // how many of each table's rows it reads before and after the faults
}

// connect returns the settings for whichever server has a role at the time.
func (j job) connect(r role) *pgx.ConnConfig {
	cfg, err := pgx.ParseConfig(j.DSN)
	must(err)
	cfg.DialFunc = func(ctx context.Context, network, _ string) (net.Conn, error) {
		addr, err := os.ReadFile(filepath.Join(j.Dir, string(r)))
		must(err)
		return new(net.Dialer).DialContext(ctx, network, string(addr))
	}
	return cfg
}

func (j job) newConsumer(store seawall.Store) *cdc.Consumer {
	log, err := postgres.NewLog(j.connect(j.Primary))
	must(err)
	cfg := cdc.Config{Store: store, Source: cdcSource}
	for _, cache := range captured.caches() {
		cfg.Mappings = append(cfg.Mappings, cdc.Mapping{Table: captured.String(), Cache: cacheName(cache), KeyColumns: []string{"id"}})
	}
	consumer, err := cdc.New(log, cfg)
	must(err)
	return consumer
}

func (j job) path(kind string) string { return filepath.Join(j.Dir, fmt.Sprint(j.Process, ".", kind)) }

// vitals is a worker's reply to every command.
type vitals struct {
	Calls, Writes int64
	// Goroutines and Sockets are counted from before the worker opened anything.
	Goroutines, Sockets int
	Parked              int // those of the goroutines that wait in a pool, which has a limit of its own
	Borrowed            int // connections not given back to their pools
	Heap                int64
}

func (v vitals) busy() int { return v.Goroutines - v.Parked }

// A worker is an application instance: its caches, its writers, a relay and a consumer of CDC.
type worker struct {
	job
	*journal
	db, replica *sql.DB
	rdb         redis.UniversalClient
	store       *redisstore.Store
	box         *outbox.Outbox
	consumer    *cdc.Consumer
	caches      []*seawall.Cache[int, checker.Row]

	stopTraffic, stopRelays func()
	goroutines, files       int // at the start
	borrowed, parked        int

	calls, writes atomic.Int64 // those that are on tape; a write counts if it is known to have committed
	pace          atomic.Int32
	reads         *tape[[]checker.Read]
	pages         *tape[page]
	flushing      sync.Mutex // keeps the pages in order
}

func runWorker(args []string) error {
	w := &worker{stopRelays: func() {}}
	if err := json.Unmarshal([]byte(args[0]), &w.job); err != nil {
		return err
	}
	w.journal, w.reads, w.pages = newJournal(w.job), newTape[[]checker.Read](w.path("reads")), newTape[page](w.path("pages"))
	defer w.reads.close()
	defer w.pages.close()
	log, err := os.Create(w.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	defer background(w.watchStalls)()
	w.goroutines, w.files = runtime.NumGoroutine(), openFiles()
	w.pace.Store(firstPace)
	w.open()
	commands := map[string]func(){
		"report":     func() {},
		"work":       func() { w.stopTraffic = background(w.traffic) },
		"rest":       func() { w.stopTraffic() },
		"relay":      w.startRelays,
		"stop relay": func() { w.stopRelays() },
		"collect":    w.collect,
		"faster":     func() { w.pace.Store(min(w.pace.Load()+1, maxPace)) },
		"slower":     func() { w.pace.Store(max(w.pace.Load()-1, 1)) },
		"clear":      w.clear,
		"sweep":      w.sweep,
		"stampede":   w.stampede,
		"close":      w.close,
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		commands[lines.Text()]()
		w.flush()
		must(json.NewEncoder(os.Stdout).Encode(w.vitals()))
	}
	return nil
}

func background(loops ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

const idleConnections = 16

func (w *worker) open() {
	w.db, w.replica = stdlib.OpenDB(*w.connect(w.Primary)), stdlib.OpenDB(*w.connect(standby))
	w.keepIdle(idleConnections)
	w.replica.SetConnMaxLifetime(5 * time.Second) // so that it leaves a standby that has been promoted
	w.rdb, w.store = w.Store.open(w.dial)
	var err error
	// The retention is short, so that rows are pruned during the faults.
	w.box, err = outbox.New(w.db, outbox.Config{Dialect: outbox.Postgres, Store: w.store, Retention: time.Minute})
	must(err)
	w.consumer = w.newConsumer(w.store)
	origin, err := seawall.NewOrigin(seawall.OriginConfig{MaxConcurrent: budget})
	must(err)
	w.caches = make([]*seawall.Cache[int, checker.Row], len(profiles))
	for cache := range profiles {
		w.caches[cache] = w.newCache(cache, origin)
	}
}

func (w *worker) keepIdle(connections int) {
	w.db.SetMaxIdleConns(connections)
	w.replica.SetMaxIdleConns(connections)
}

// startRelays replaces any that are running.
func (w *worker) startRelays() {
	w.stopRelays()
	w.stopRelays = background(func(ctx context.Context) { must(w.box.Run(ctx)) }, func(ctx context.Context) { must(w.consumer.Run(ctx)) })
}

// collect leaves on the heap only what the worker keeps for good.
func (w *worker) collect() {
	w.flush()
	w.parked = parkedGoroutines()
	w.keepIdle(0)
	defer w.keepIdle(idleConnections)
	runtime.GC()
	runtime.GC() // the second empties the pools
}

// close gives the drivers' own goroutines time to end, since neither waits for them.
func (w *worker) close() {
	w.stopRelays()
	for _, cache := range w.caches {
		must(cache.Close())
	}
	must(w.store.Close())
	soon(func() bool {
		w.borrowed = borrowedFrom(w.rdb) + w.db.Stats().InUse + w.replica.Stats().InUse
		return w.borrowed == 0
	})
	_, _, _ = w.rdb.Close(), w.db.Close(), w.replica.Close() // they report connections that a fault has broken
	if !soon(func() bool { return runtime.NumGoroutine() <= w.goroutines && openFiles() <= w.files }) {
		must(pprof.Lookup("goroutine").WriteTo(os.Stderr, 1))
	}
}

// borrowedFrom asks each of a cluster's nodes, because the cluster's own sum leaves out subscriptions.
func borrowedFrom(rdb redis.UniversalClient) int {
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		var total atomic.Int64
		must(cluster.ForEachShard(context.Background(), func(_ context.Context, node *redis.Client) error {
			total.Add(int64(borrowedFrom(node)))
			return nil
		}))
		return int(total.Load())
	}
	pool := rdb.PoolStats()
	borrowed := pool.TotalConns - pool.IdleConns + pool.PubSubStats.Active
	if pipelines := pool.PipelineStats; pipelines != nil {
		borrowed += pipelines.TotalConns - pipelines.IdleConns
	}
	return int(borrowed)
}

func soon(holds func() bool) bool {
	for deadline := time.Now().Add(15 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func parkedGoroutines() (parked int) {
	var dump strings.Builder
	must(pprof.Lookup("goroutine").WriteTo(&dump, 2))
	for stack := range strings.SplitSeq(dump.String(), "\n\n") {
		if lines := strings.SplitN(stack, "\n", 3); len(lines) == 3 && strings.Contains(lines[1], "async.(*Pool).") {
			parked++
		}
	}
	return parked
}

func openFiles() int {
	files, err := os.ReadDir("/dev/fd")
	must(err)
	return len(files)
}

func (w *worker) vitals() vitals {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return vitals{
		Calls: w.calls.Load(), Writes: w.writes.Load(), Goroutines: runtime.NumGoroutine() - w.goroutines, Sockets: openFiles() - w.files,
		Parked: w.parked, Borrowed: w.borrowed, Heap: int64(memory.HeapAlloc),
	}
}

func (w *worker) flush() {
	w.flushing.Lock()
	defer w.flushing.Unlock()
	p := w.turnPage()
	w.pages.append(p)
	w.calls.Add(int64(len(p.Calls)))
	for _, write := range p.Writes {
		if write.Committed != 0 {
			w.writes.Add(1)
		}
	}
}
