package chaos

import (
	"slices"
	"syscall"
	"time"

	"github.com/seawall-go/seawall/internal/testing/checker"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

const (
	// faultLength is past the lease's TTL, the local tier's second and MaxStaleness.
	faultLength = 1600 * time.Millisecond

	slowRoundTrip, slowBitsPerSecond = 20 * time.Millisecond, 10e6
)

// A fault does its harm and then undoes it. It returns when the harm lasted, or nothing if it found nothing to harm.
type fault struct {
	name    string
	needs   targets
	inflict func(*fleet) checker.Span
}

// targets is a set of things that only one fault at a time can work on.
type targets uint

const (
	killedWorker targets = 1 << iota
	stoppedWorker
	relays
	redisServers
	redisLinks
	primaryServer
	standbyServer
	primaryLink
	linkSpeed
)

var commonFaults = []fault{
	{"kill a worker", killedWorker, (*fleet).killWorker},
	{"stop a worker", stoppedWorker, (*fleet).stopWorker},
	{"stop every relay", relays, (*fleet).stopRelays},
	{"cut a worker off from Redis", redisLinks, func(f *fleet) checker.Span { return f.harmLinks((*faultproxy.Proxy).Cut) }},
	{"hang a worker's links to Redis", redisLinks, func(f *fleet) checker.Span { return f.harmLinks((*faultproxy.Proxy).Hang) }},
	{"silence a worker's subscriptions", redisLinks, (*fleet).silence},
	{"slow a worker's links", linkSpeed, (*fleet).slowLinks},
	{"stop Redis", redisServers, (*fleet).stopRedis},
	{"restart Redis from a snapshot", redisServers, (*fleet).restartRedis},
	{"fill Redis until it evicts", redisServers, (*fleet).evict},
	{"fill Redis until it refuses writes", redisServers, (*fleet).refuseWrites},
	{"clear some caches", stoppedWorker, (*fleet).clearCaches},
	{"hang a worker's links to PostgreSQL", primaryLink, (*fleet).hangDatabaseLink},
	{"lose replies to COMMIT", primaryLink, (*fleet).loseCommitReplies},
	{"crash PostgreSQL", primaryServer, (*fleet).crashDatabase},
	{"drop CDC's slot", primaryServer, (*fleet).dropSlot},
	{"hold the standby back", standbyServer, (*fleet).lagStandby},
	{"promote a standby that is behind", primaryServer | standbyServer, (*fleet).failOver},
}

// hold lets a harm last.
func (f *fleet) hold(d time.Duration) checker.Span {
	began := f.now()
	time.Sleep(d)
	return f.since(began)
}

func (f *fleet) killWorker() checker.Span {
	w := &f.workers[killed]
	w.Lock()
	defer w.Unlock()
	last := f.ask(killed, "report")
	f.hold(f.common.Workload.Tick * 3 / 2) // so that it does not always die just after a tick's calls
	began := f.now()
	w.Kill()
	withRelays := false
	f.locked(func() {
		f.dead.Calls, f.dead.Writes = f.dead.Calls+last.Calls, f.dead.Writes+last.Writes
		f.history.Hindrances.Deaths = append(f.history.Hindrances.Deaths, checker.Stall{Process: w.process, Span: f.since(began)})
	})
	f.hold(faultLength / 2)
	f.startWorker(killed)
	if f.locked(func() { withRelays = !f.relaysStopped }); withRelays {
		f.ask(killed, "relay")
	}
	f.ask(killed, "work")
	return f.since(began)
}

// stopWorker records no stall: the worker measures its own.
func (f *fleet) stopWorker() checker.Span {
	f.workers[stopped].Signal(syscall.SIGSTOP)
	defer f.workers[stopped].Signal(syscall.SIGCONT)
	return f.hold(faultLength)
}

// stopRelays stops the consumers of CDC too.
func (f *fleet) stopRelays() checker.Span {
	f.locked(func() { f.relaysStopped = true })
	f.tell("stop relay")
	harm := f.hold(3 * faultLength / 2)
	f.locked(func() { f.relaysStopped = false })
	f.tell("relay")
	return harm
}

func (f *fleet) clearCaches() checker.Span {
	began := f.now()
	for range 3 {
		time.Sleep(faultLength / 8)
		f.tell("clear", stopped)
	}
	return f.since(began)
}

func (f *fleet) harmLinks(harm func(*faultproxy.Proxy)) checker.Span {
	for _, link := range f.storeLinks {
		harm(link)
		defer link.Restore()
	}
	return f.hold(faultLength)
}

func (f *fleet) silence() checker.Span {
	var traps []*faultproxy.Trap
	for _, link := range f.storeLinks {
		trap := link.Silence(faultproxy.Subscribe)
		defer trap.Release()
		traps = append(traps, trap)
	}
	harm := f.hold(faultLength)
	for _, trap := range traps {
		select {
		case <-trap.Sprung():
			return harm
		default:
		}
	}
	return checker.Span{}
}

// slowLinks drops the connections at each change of speed, since one keeps the speed that it was opened at.
func (f *fleet) slowLinks() checker.Span {
	set := func(roundTrip time.Duration, bitsPerSecond float64) {
		began := f.now()
		for _, link := range append(slices.Clone(f.storeLinks), f.databaseLink) {
			link.Slow(roundTrip, bitsPerSecond)
			link.DropConnections()
		}
		f.noteOutage(f.workers[proxied].process, f.since(began))
	}
	set(slowRoundTrip, slowBitsPerSecond)
	harm := f.hold(3 * faultLength / 2)
	set(0, 0)
	slow := checker.SlowLink{Stall: checker.Stall{Process: f.workers[proxied].process, Span: harm}, RoundTrip: slowRoundTrip}
	f.locked(func() { f.history.Hindrances.SlowLinks = append(f.history.Hindrances.SlowLinks, slow) })
	return harm
}

func (f *fleet) stopRedis() checker.Span {
	primary := f.anyPrimary()
	primary.Pause()
	defer primary.Resume()
	return f.hold(faultLength)
}

// noteRollback records the one window in which the store may bring invalidated values back. The next recovery ends it.
func (f *fleet) noteRollback(rollback checker.Rollback) checker.Span {
	f.locked(func() { f.history.Rollbacks = append(f.history.Rollbacks, rollback) })
	return f.since(rollback.Began)
}

func (f *fleet) replacePrimary(primary *testserver.RedisServer, kept checker.Time, replace func()) checker.Span {
	rollback := checker.Rollback{Kept: kept, Began: f.now()}
	primary.Kill()
	rollback.Switched = f.now()
	time.Sleep(faultLength / 4)
	replace()
	rollback.Serving = f.now()
	return f.noteRollback(rollback)
}

func (f *fleet) restartRedis() checker.Span {
	primary, kept := f.anyPrimary(), f.now()
	f.do(primary, "SAVE")
	time.Sleep(faultLength / 4)
	return f.replacePrimary(primary, kept, func() {
		// Sentinel's first replica starts as one again, though it has been promoted since.
		if primary.Start(); f.MasterName != "" {
			testserver.Eventually(f.t, "the primary to load its snapshot", func() bool {
				return f.admins[primary].Do(f.t.Context(), "REPLICAOF", "NO", "ONE").Err() == nil
			})
		}
	})
}

// loseFailover cuts a replica off, by a password that its primary refuses, and later promotes it.
func (f *fleet) loseFailover(primary *testserver.RedisServer, promote func()) checker.Span {
	replica, kept := f.awaitReplica(primary)
	f.do(replica, "CONFIG", "SET", "masterauth", "wrong")
	f.do(replica, "CLIENT", "KILL", "TYPE", "master")
	time.Sleep(faultLength / 4)
	harm := f.replacePrimary(primary, kept, promote)
	f.do(replica, "CONFIG", "SET", "masterauth", "")
	primary.Start()
	f.awaitReplica(replica)
	return harm
}

// squeeze keeps a primary short of memory, and reports the harm only if a counter of its INFO has moved.
func (f *fleet) squeeze(policy, section, counter string, limit func(*testserver.RedisServer) int64) checker.Span {
	primary, began := f.anyPrimary(), f.now()
	before := f.info(primary, section)[counter]
	for range 8 {
		f.do(primary, "CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", limit(primary))
		time.Sleep(faultLength / 8)
	}
	f.do(primary, "CONFIG", "SET", "maxmemory", 0)
	harm := f.since(began)
	if f.info(primary, section)[counter] == before {
		return checker.Span{}
	}
	f.locked(func() { f.history.Evictions = append(f.history.Evictions, harm) })
	return harm
}

// evict has keys of every kind evicted, at random.
func (f *fleet) evict() checker.Span {
	return f.squeeze("allkeys-random", "Stats", "evicted_keys", func(primary *testserver.RedisServer) int64 {
		return f.number(primary, "Memory", "used_memory") - f.number(primary, "Memory", "mem_not_counted_for_evict") - 32<<10
	})
}

func (f *fleet) refuseWrites() checker.Span {
	return f.squeeze("noeviction", "Errorstats", "errorstat_OOM", func(*testserver.RedisServer) int64 { return 1 })
}
