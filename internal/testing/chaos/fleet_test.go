package chaos

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/cdc"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/testing/checker"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
	"github.com/seawall-go/seawall/outbox"
)

// The workers' parts. The first two live through the run, so their memory can be compared.
const (
	proxied = iota // reaches Redis and the primary database through proxies
	stopped
	killed
	fleetSize
)

const (
	// recoveryLimit bounds every window that the checker excuses, from the end of the faults.
	recoveryLimit = 15 * time.Second
	slowRecovery  = 3 * time.Second
	recoveryPoll  = 50 * time.Millisecond
)

// A fleet is one run: its servers, its workers and what has been done to them.
type fleet struct {
	deployment
	databases
	t      *testing.T
	common job // what every worker's job has
	admins map[*testserver.RedisServer]*redis.Client
	// These two only watch the watermarks.
	box      *outbox.Outbox
	consumer *cdc.Consumer

	storeLinks   []*faultproxy.Proxy
	databaseLink *faultproxy.Proxy

	workers [fleetSize]struct {
		sync.Mutex // held from a command to its reply
		*testserver.Child
		process int
	}

	// Faults run side by side, and take mu for what follows.
	mu            sync.Mutex
	jobs          []job // of every process that has lived
	dead          vitals
	relaysStopped bool
	history       checker.History
	// outages are of the database, for one part or for all. They and the rollbacks end at the next recovery.
	outages []checker.Stall
}

func startFleet(t *testing.T, d deployment, load workload) *fleet {
	f := &fleet{
		deployment: d, t: t, admins: map[*testserver.RedisServer]*redis.Client{},
		common: job{Epoch: epoch(time.Now().UnixNano()), Dir: t.TempDir(), Store: d.address, Primary: primary, Workload: load},
		history: checker.History{
			// The slack is for a machine whose every core is busy.
			Caches: lists.Map(profiles, profile.rules), Budget: checker.Budget{Concurrent: budget}, Slack: 500 * time.Millisecond,
			Hindrances: &checker.Hindrances{StoreTimeout: storeTimeout, LeaseTTL: leaseTTL},
		},
	}
	for _, node := range d.nodes {
		f.admins[node] = node.Client(t)
		f.storeLinks = append(f.storeLinks, testserver.Proxy(t, node.Addr))
	}
	f.startDatabases()
	rdb, store := d.open(new(net.Dialer).DialContext)
	pool := stdlib.OpenDB(*f.common.connect(primary))
	t.Cleanup(func() { _, _, _ = store.Close(), rdb.Close(), pool.Close() })
	var err error
	f.box, err = outbox.New(pool, outbox.Config{Dialect: outbox.Postgres, Store: store})
	check(t, err)
	check(t, f.box.Migrate(t.Context()))
	for _, cache := range triggered.caches() {
		check(t, f.box.InstallTrigger(t.Context(), outbox.Trigger{Table: triggered.String(), KeyColumns: []string{"id"}, Cache: cacheName(cache)}))
	}
	f.consumer = f.common.newConsumer(store)
	f.startStandby()
	t.Cleanup(background(f.watchStandby))
	for part := range fleetSize {
		f.startWorker(part)
	}
	t.Cleanup(f.showLogs)
	f.tell("relay")
	return f
}

func (f *fleet) showLogs() {
	if !f.t.Failed() {
		return
	}
	for part := range fleetSize {
		j := f.jobs[f.workers[part].process-1]
		log, _ := os.ReadFile(j.path("log")) // missing if it died at its start
		lines := strings.Split(string(log), "\n")
		f.t.Logf("the last log of process %d:\n%s", j.Process, strings.Join(lines[max(0, len(lines)-15):], "\n"))
	}
}

func (f *fleet) now() checker.Time { return f.common.Epoch.now() }

func (f *fleet) since(began checker.Time) checker.Span {
	return checker.Span{Began: began, Ended: f.now()}
}

func (f *fleet) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// startWorker needs the part to itself.
func (f *fleet) startWorker(part int) {
	j := f.common
	if part == proxied {
		j.Primary, j.Store.Detours = primaryProxy, map[string]string{}
		for i, node := range f.nodes {
			j.Store.Detours[node.Addr] = f.storeLinks[i].Addr()
		}
	}
	f.locked(func() {
		j.Process = len(f.jobs) + 1
		f.jobs = append(f.jobs, j)
	})
	text, err := json.Marshal(j)
	check(f.t, err)
	f.workers[part].Child, f.workers[part].process = testserver.StartChild(f.t, "worker", string(text)), j.Process
}

// tell has the given workers, or all of them, carry out a command at once.
func (f *fleet) tell(command string, parts ...int) []vitals {
	if parts == nil {
		parts = []int{proxied, stopped, killed}
	}
	replies := make([]vitals, len(parts))
	f.together(len(parts), func(i int) {
		f.workers[parts[i]].Lock()
		defer f.workers[parts[i]].Unlock()
		replies[i] = f.ask(parts[i], command)
	})
	return replies
}

// ask needs the part to itself.
func (f *fleet) ask(part int, command string) (reply vitals) {
	f.workers[part].WriteLine(command)
	check(f.t, json.Unmarshal([]byte(f.workers[part].ReadLine()), &reply))
	return reply
}

// together runs n tasks side by side, and ends the test if one of them has tried to.
func (f *fleet) together(n int, task func(i int)) {
	var tasks sync.WaitGroup
	returned := make([]bool, n)
	for i := range n {
		tasks.Go(func() {
			task(i)
			returned[i] = true
		})
	}
	tasks.Wait()
	for _, ok := range returned {
		if !ok {
			f.t.FailNow()
		}
	}
}

// progress returns the calls and the writes of every process that has lived.
func (f *fleet) progress() size {
	total := size{f.dead.Calls, f.dead.Writes}
	for _, v := range f.tell("report") {
		total = total.plus(size{v.Calls, v.Writes})
	}
	return total
}

// recover waits until both watermarks have passed the present. The checker then holds the readers to
// that, so a watermark that ran ahead of the deliveries shows as a lost invalidation.
func (f *fleet) recover() checker.Recovery {
	writes := f.committed()
	recovery := checker.Recovery{Began: f.now()}
	for _, w := range writes {
		w.Committed = recovery.Began
		f.history.Writes = append(f.history.Writes, w)
	}
	// Polls are counted, and not the time, so that a machine that runs nothing for a while does not use the limit up.
	for polls := 0; ; polls++ {
		lagging := f.laggingRelay(recovery.Began)
		if lagging == nil {
			break
		}
		if polls%int(slowRecovery/recoveryPoll) == 0 && polls > 0 {
			f.t.Logf("%6.1fs    waiting for %+v", f.now().Seconds(), lagging)
		}
		if polls > int(recoveryLimit/recoveryPoll) {
			f.t.Fatalf("no relay has caught up in %v: %+v", recoveryLimit, lagging)
		}
		time.Sleep(recoveryPoll)
	}
	recovery.Ended = f.now()
	f.history.Recoveries = append(f.history.Recoveries, recovery)
	for i := range f.history.Rollbacks {
		if rollback := &f.history.Rollbacks[i]; rollback.Repaired == 0 {
			rollback.Repaired = recovery.Ended
		}
	}
	return recovery
}

// laggingRelay returns what is known of a watermark that has not passed an instant, or nil if both have.
func (f *fleet) laggingRelay(instant checker.Time) []any {
	ctx, cancel := context.WithTimeout(f.t.Context(), recoveryLimit)
	defer cancel()
	asked := f.now()
	if status, err := f.box.Status(ctx); err != nil || !status.HasWatermark || status.Failing > 0 || asked-status.WatermarkAge <= instant {
		return []any{"the outbox", status, err}
	}
	asked = f.now()
	if age, ok, err := f.consumer.WatermarkAge(ctx); err != nil || !ok || asked-age <= instant {
		return []any{"CDC", age, ok, err}
	}
	return nil
}
