package sim

import (
	"context"
	"database/sql"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/store/hub"
	"github.com/seawall-go/seawall/outbox"
)

const (
	operatorID   = 100
	firstRelayID = 101
	// longOutage leaves time to suspend strict writes, and then to make some.
	longOutage = 5500 * ms
)

// A node is what every kind of process has: its links, and an outbox if the plan has a relay.
type node struct {
	link    *link
	hub     *hub.Hub
	sqlLink *sqlLink
	pool    *sql.DB
	box     *outbox.Outbox
}

func (w *world) connect(id int, d *dice) node {
	n := node{link: &link{Backend: w.store, world: w, process: id, dice: d.fork()}}
	n.hub = hub.New(n.link, silent)
	n.sqlLink = &sqlLink{store: n.link, world: w, dice: d.fork()}
	if w.plan.Relays == 0 {
		return n
	}
	n.pool = sql.OpenDB(n.sqlLink)
	var err error
	n.box, err = outbox.New(n.pool, outbox.Config{
		Dialect: outbox.SQLite, Store: n.hub.Handle(), PollInterval: w.plan.PollInterval, Retention: w.plan.Retention, Logger: silent,
	})
	if err != nil {
		panic(err)
	}
	return n
}

func (n node) disconnect() {
	n.hub.Close()
	if n.pool != nil {
		n.pool.Close()
	}
}

// A relayProcess is one life of a process that only runs the relay.
type relayProcess struct {
	node
	stop context.CancelFunc
}

func (w *world) startRelay(after time.Duration) relayProcess {
	id := firstRelayID + w.relaysStarted
	w.relaysStarted++
	ctx, cancel := context.WithCancel(context.Background())
	r := relayProcess{w.connect(id, newDice(w.seed, uint64(id))), cancel}
	w.aside.Go(func() {
		defer r.disconnect()
		if mono.Sleep(ctx, after) != nil {
			return
		}
		if err := r.box.Run(ctx); err != nil {
			w.fail("relay %d gives up: %v", id, err)
		}
		stats := r.box.Stats()
		w.log.count(relayedRows, int(stats.Relayed))
		w.log.count(prunedRows, int(stats.Pruned))
	})
	return r
}

// suspendAndResume is an operator who takes strict writes through a long outage, as docs/strict.md says to.
// The bystander may hear nothing of it, and what was written meanwhile may long stay undelivered.
func (w *world) suspendAndResume(bystander node) {
	d := newDice(w.seed, operatorID)
	n := w.connect(operatorID, d)
	defer n.disconnect()
	insist := func(name string, limit time.Duration, command func(context.Context) error) (err error) {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		w.log.note(operatorID, nil, "begins to "+name)
		defer w.log.note(operatorID, nil, "has tried to "+name)
		for err = command(ctx); err != nil && mono.Sleep(ctx, 100*ms) == nil; {
			err = command(ctx)
		}
		return err
	}

	time.Sleep(d.between(200*ms, time.Second))
	w.outage.holdFor(longOutage)
	if d.chance(0.5) {
		bystander.sqlLink.cut.holdFor(longOutage + longestDelay)
	}
	switch d.below(3) {
	case 0:
		w.jam.holdFor(w.storm.left())
	case 1:
		for key := range w.plan.Keys {
			w.refusals[key].holdFor(w.storm.left())
		}
	}
	_ = insist("suspend", longOutage, n.box.SuspendStrict) // one that fails halfway is resumed too
	time.Sleep(w.outage.left() + d.between(ms, time.Second))
	if err := insist("resume", time.Minute, n.box.ResumeStrict); err != nil {
		w.fail("strict writes are never resumed: %v", err)
	}
}
