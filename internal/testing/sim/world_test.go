package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/memstore"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

// coldKeys rows come after the plan's keys, and are first read in the stampedes.
const coldKeys = 2

// A world is one run of one seed.
type world struct {
	seed     uint64
	plan     plan
	log      *journal
	store    *memstore.Store
	db       *database
	sqlite   *sqliteFile
	storm    condition
	outage   condition             // of the store, for every process
	prompts  chan int              // keys for some process to read at once
	cleared  atomic.Bool           // the store has run a clear
	jam      condition             // relays get all but their invalidations through
	refusals [maxKeys]condition    // the store refuses to invalidate these keys
	failure  atomic.Pointer[error] // the first that is not the checker's to find

	sabotaged bool // see job.Sabotage

	// Only the run's own goroutine uses these.
	dice            *dice
	live, all       []*process
	relays          []relayProcess
	relaysStarted   int
	aside, operator sync.WaitGroup
}

func newWorld(seed uint64, file *sqliteFile) *world {
	d := newDice(seed, 0)
	w := &world{seed: seed, plan: newPlan(d), dice: d, sqlite: file, log: &journal{start: time.Now(), events: map[event]int{}}}
	w.store = memstore.New(1<<20, w.plan.markerTTL())
	w.db, w.prompts = &database{world: w}, make(chan int)
	h := &w.log.history
	h.Budget = checker.Budget{Concurrent: w.plan.Slots, Rate: w.plan.Rate, Burst: burst}
	h.Slack = time.Microsecond // the journal's clock runs a few nanoseconds ahead
	for key := range w.plan.Keys + coldKeys {
		h.Writes = append(h.Writes, checker.Write{Key: key, Version: int64(key + 1), Deleted: key < w.plan.Keys && d.chance(0.4)})
	}
	return w
}

func (w *world) fail(format string, args ...any) {
	w.failure.CompareAndSwap(nil, new(fmt.Errorf(format, args...)))
}

// befalls reports whether a fault with this chance happens now.
func (w *world) befalls(d *dice, chance float64) bool { return d.chance(chance) && w.storm.holds() }

// delay is how long one step takes. In the storm, any step may be a long pause.
func (w *world) delay(d *dice) time.Duration {
	if w.befalls(d, w.plan.Pauses) {
		return d.between(5*ms, longestDelay)
	}
	return d.between(50*time.Microsecond, 3*ms)
}

// prompt has some process read a key after a while. Clients that choose at random seldom meet the moments at which a
// promise is tight: during a write, just after its commit, and just past MaxStaleness.
func (w *world) prompt(key int, after time.Duration) {
	if !w.plan.Prompts {
		return
	}
	time.AfterFunc(after, func() {
		select {
		case w.prompts <- key:
		default:
		}
	})
}

// run plays a storm, a recovery and two stampedes. A goroutine that outlives it fails the bubble.
func (w *world) run() (*checker.Report, error) {
	defer w.store.Close()
	w.storm.holdFor(w.plan.stormLength())
	if w.plan.Relays > 0 {
		if err := w.sqlite.reset(); err != nil {
			panic(err)
		}
	}
	for range w.plan.Relays {
		w.relays = append(w.relays, w.startRelay(0))
	}
	for range w.plan.Processes {
		w.live = append(w.live, w.spawn())
	}
	if bystander := w.live[0].node; w.plan.Suspends {
		w.operator.Go(func() { w.suspendAndResume(bystander) })
	}
	for time.Sleep(w.dice.between(20*ms, time.Second)); w.storm.holds(); time.Sleep(w.dice.between(20*ms, time.Second)) {
		if len(w.plan.Upsets) > 0 {
			w.inflict(oneOf(w.dice, w.plan.Upsets...))
		}
	}
	w.recover()
	if w.plan.Dependence == namedLate && w.cleared.Load() {
		time.Sleep(w.plan.markerTTL()) // until then, a clear keeps new witnesses in doubt
	}
	w.stampede(w.plan.Keys, false)
	w.stampede(w.plan.Keys+1, true)

	for _, r := range w.relays {
		r.stop()
	}
	for _, p := range w.live {
		p.stop()
	}
	w.aside.Wait()
	time.Sleep(2 * longestDelay) // for abandoned loads and late requests
	for _, p := range w.all {
		if stats := p.origin.Stats(); stats.InFlight+stats.Queued > 0 {
			w.fail("process %d never gave back its budget: %+v", p.id, stats)
		}
	}
	report := checker.Check(&w.log.history, slices.Values(w.log.reads))
	for limit := range report.Excused {
		if statedLimits[limit] == "" {
			w.fail("a read needs an excuse that is no stated limit: %s", limit)
		}
	}
	if err := w.failure.Load(); err != nil {
		return report, *err
	}
	return report, nil
}

func (w *world) spawn() *process {
	p := w.startProcess(len(w.all) + 1)
	w.all = append(w.all, p)
	return p
}

// An upset is a fault that strikes at one moment, unlike those that any step may meet.
type upset string

const (
	evict        upset = "evict"
	crash        upset = "crash"
	partition    upset = "partition"
	outage       upset = "outage"
	deafen       upset = "deafen"
	cutRelay     upset = "cut the relay"
	jamRelays    upset = "lose the relays' invalidations"
	refuseKey    upset = "refuse a key's invalidations"
	killRelay    upset = "kill the relay"
	failDatabase upset = "fail the database"
	cutDatabase  upset = "cut a process from its outbox"
	clearCache   upset = "clear"
)

func (w *world) inflict(u upset) {
	i, key, length := w.dice.below(len(w.live)), w.dice.below(w.plan.Keys), w.dice.between(200*ms, 2*longestDelay)
	length = min(length, w.storm.left())
	p := w.live[i]
	w.log.note(p.id, nil, fmt.Sprintf("upset: %s (%v)", u, length))
	switch u {
	case evict:
		name := oneOf(w.dice, cacheName, w.plan.written()) // an entry, or a witness and its marker
		reading := w.store.Read(context.Background(), name, []string{strconv.Itoa(key)})[0]
		w.store.Put(name, strconv.Itoa(key), nil, 0)
		if e, _ := entry.Parse(reading.Data); e.Marker.Live(reading.Now) {
			w.log.loseMarker(key)
		}
	case crash:
		p.link.dead.Store(true)
		w.aside.Go(p.stop)
		w.live[i] = w.spawn()
	case partition:
		p.link.cut.holdFor(length)
	case outage:
		w.outage.holdFor(length)
	case deafen:
		p.link.feed.deaf.holdFor(length)
	case cutRelay:
		w.relays[i%len(w.relays)].link.cut.holdFor(length)
	case jamRelays:
		w.jam.holdFor(length)
	case refuseKey:
		w.refusals[key].holdFor(length)
	case killRelay:
		r := &w.relays[i%len(w.relays)]
		r.link.dead.Store(true)
		r.stop()
		*r = w.startRelay(length)
	case cutDatabase:
		p.sqlLink.cut.holdFor(length)
	case failDatabase:
		w.db.down.holdFor(length)
	case clearCache:
		w.aside.Go(func() { _ = p.call("Clear", time.Second, p.cache.Clear) })
	}
}

// recover lets the storm's last calls end and the relay catch up, and then expects every answer.
func (w *world) recover() {
	for _, p := range w.live {
		p.clients.Wait()
	}
	w.operator.Wait()
	time.Sleep(longestDelay)
	began := w.log.now()
	time.Sleep(recoveryTime)
	w.log.record(func(h *checker.History, now checker.Time) {
		h.Recoveries = append(h.Recoveries, checker.Recovery{Began: began, Ended: now})
	})
	for _, p := range w.live {
		p.readFresh(0, time.Second) // a probe, which closes the circuit
		for key := range w.plan.Keys {
			p.read(key, 3*time.Second, true)
		}
	}
}

func (w *world) stampede(key int, storeDown bool) {
	time.Sleep(300 * ms) // for refreshes to end, and the rate limit to fill up
	if storeDown {
		w.outage.holdFor(time.Minute)
	}
	began := w.log.now()
	var readers sync.WaitGroup
	for _, p := range w.live {
		for range 3 {
			start := w.dice.between(time.Microsecond, 30*ms)
			readers.Go(func() {
				time.Sleep(start)
				p.read(key, 3*time.Second, true)
			})
		}
	}
	readers.Wait()
	w.log.record(func(h *checker.History, now checker.Time) {
		h.Stampedes = append(h.Stampedes, checker.Stampede{Key: key, Span: checker.Span{Began: began, Ended: now}, StoreDown: storeDown})
	})
}
