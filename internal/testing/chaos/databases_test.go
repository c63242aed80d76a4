package chaos

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/testing/checker"
	"github.com/seawall-go/seawall/internal/testing/faultproxy"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// A role is the name of a file that holds a server's address. It stands for DNS, and reaches a stopped process too.
type role string

const (
	primary      role = "primary"
	primaryProxy role = "proxy"
	standby      role = "standby"
)

// everyone is the process of an outage that no worker is spared.
const everyone = 0

// databases are a fleet's PostgreSQL servers.
type databases struct {
	primary, standby *testserver.SQLServer
	database         *testserver.Database
	db, standbyDB    *sql.DB
	// unsettled are the commits in the ledger of a former primary. The next recovery finds which of them were lost.
	unsettled []checker.Write
	// replays are in order. Each says that by its end the standby had every commit from before its beginning.
	replays []checker.Span
}

func (f *fleet) startDatabases() {
	// The feedback keeps a query from holding the replay up, and the interval is how soon that resumes after a crash.
	f.primary = testserver.Postgres(f.t, "hot_standby_feedback=on", "wal_retrieve_retry_interval=100ms", "wal_keep_size=256MB")
	f.database = f.primary.NewDatabase(f.t)
	f.common.DSN = f.database.DSN
	f.databaseLink = testserver.Proxy(f.t, f.primary.Addr)
	f.appoint(primary, f.primary.Addr)
	f.appoint(primaryProxy, f.databaseLink.Addr())
	f.db, f.standbyDB = f.openDB(primary), f.openDB(standby)
	f.db.SetMaxIdleConns(0) // none is left broken by a crash
	f.standbyDB.SetConnMaxLifetime(time.Second)
	_, err := f.db.ExecContext(f.t.Context(), schema())
	check(f.t, err)
}

func (f *fleet) openDB(r role) *sql.DB {
	db := stdlib.OpenDB(*f.common.connect(r))
	f.t.Cleanup(func() { db.Close() })
	return db
}

func (f *fleet) appoint(r role, addr string) {
	path := filepath.Join(f.common.Dir, string(r))
	check(f.t, os.WriteFile(path+".new", []byte(addr), 0o600))
	check(f.t, os.Rename(path+".new", path))
}

func (f *fleet) startStandby() {
	f.standby = f.primary.Standby(f.t)
	f.appoint(standby, f.standby.Addr)
}

// watchStandby asks for the time of the last commit that has been replayed. Whatever was known to have committed by
// then is before it in the log.
func (f *fleet) watchStandby(ctx context.Context) {
	for mono.Sleep(ctx, 50*time.Millisecond) == nil {
		var last time.Time
		if f.standbyDB.QueryRowContext(ctx, "SELECT pg_last_xact_replay_timestamp()").Scan(&last) != nil {
			continue
		}
		replay := f.since(checker.Time(last.UnixNano() - int64(f.common.Epoch)))
		f.locked(func() {
			if len(f.replays) == 0 || replay.Began > f.replays[len(f.replays)-1].Began {
				f.replays = append(f.replays, replay)
			}
		})
	}
}

// replicated returns when the standby is known to have had what was committed by an instant.
func (f *fleet) replicated(committed checker.Time) (at checker.Time, ok bool) {
	f.locked(func() {
		i, _ := slices.BinarySearchFunc(f.replays, committed, func(s checker.Span, t checker.Time) int { return int(s.Began - t) })
		if ok = i < len(f.replays); ok {
			at = f.replays[i].Ended
		}
	})
	return at, ok
}

func (f *fleet) awaitStandby() {
	now := f.now()
	testserver.Eventually(f.t, "the standby to catch up", func() bool {
		_, ok := f.replicated(now)
		return ok
	})
}

// committed drains the ledger, and notes what a failover has lost from it.
func (f *fleet) committed() []checker.Write {
	writes, err := drainLedger(f.t.Context(), f.db)
	check(f.t, err)
	if f.unsettled != nil {
		kept := map[commit]bool{}
		for _, w := range writes {
			kept[commitOf(w)] = true
		}
		failover := &f.history.Failovers[len(f.history.Failovers)-1]
		failover.Lost, f.unsettled = slices.DeleteFunc(f.unsettled, func(w checker.Write) bool { return kept[commitOf(w)] }), nil
	}
	return writes
}

// noteOutage records that a fault has broken connections to the database. A pool finds that out at their next use, or
// tests them first if they have been idle for a second.
func (f *fleet) noteOutage(process int, span checker.Span) checker.Span {
	outage := checker.Stall{Process: process, Span: checker.Span{Began: span.Began, Ended: span.Ended + time.Second}}
	f.locked(func() { f.outages = append(f.outages, outage) })
	return span
}

func (f *fleet) crashDatabase() checker.Span {
	began := f.now()
	f.primary.Kill()
	time.Sleep(faultLength / 2)
	f.primary.Start()
	return f.noteOutage(everyone, f.since(began))
}

func (f *fleet) lagStandby() checker.Span {
	f.standby.PauseReplay()
	defer f.standby.ResumeReplay()
	return f.hold(2 * faultLength)
}

// failOver promotes a standby that lacks the last commits, and gives it a standby of its own.
func (f *fleet) failOver() checker.Span {
	former := f.primary
	f.standby.Detach()
	harm := f.hold(faultLength / 2)
	began := f.now()
	former.Kill()
	f.standby.Promote()
	failover := checker.Failover{Span: f.since(began)}
	f.primary = f.standby
	f.appoint(primary, f.primary.Addr)
	f.databaseLink.SetTarget(f.primary.Addr)
	harm.Ended = f.noteOutage(everyone, f.since(began)).Ended
	f.startStandby()

	// The former primary comes back only to have its ledger read, on a port that no worker can be dialling.
	former.StartElsewhere()
	defer former.Remove()
	db := f.database.Via(former.Addr).Open(f.t)
	defer db.Close()
	writes, err := drainLedger(f.t.Context(), db)
	check(f.t, err)
	f.locked(func() { f.unsettled, f.history.Failovers = writes, append(f.history.Failovers, failover) })
	return harm
}

func (f *fleet) hangDatabaseLink() checker.Span {
	f.databaseLink.Hang()
	defer f.databaseLink.Restore()
	return f.hold(faultLength)
}

func (f *fleet) loseCommitReplies() (harm checker.Span) {
	began, end := f.now(), time.After(faultLength)
	for {
		trap := f.databaseLink.DropReply(faultproxy.Commit)
		select {
		case <-trap.Sprung():
			trap.Release()
			harm = f.since(began)
			time.Sleep(faultLength / 16)
		case <-end:
			trap.Release()
			return harm
		}
	}
}

// dropSlot takes the CDC consumer's position away, as a server does that has kept too much of its log for it.
func (f *fleet) dropSlot() checker.Span {
	began := f.now()
	testserver.Eventually(f.t, "the slot to be dropped", func() bool {
		_, err := f.db.ExecContext(f.t.Context(), `
			SELECT pg_terminate_backend(active_pid, 1000) FROM pg_replication_slots WHERE slot_type = 'logical' AND active;
			SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_type = 'logical'`)
		return err == nil
	})
	return f.since(began)
}
