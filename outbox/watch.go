package outbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/relay"
	"github.com/seawall-go/seawall/internal/relay/sqlerror"
)

const (
	// searchInterval is how often a relay that has no trigger to watch looks for one.
	searchInterval = time.Second
	// examineInterval is how often a trigger's columns are looked at.
	examineInterval = 10 * time.Second
	// A failing query fills the server's log, so a table of records that can't be read is tried this seldom: after the first
	// while there is a trigger to watch, and after the second while none has been seen.
	recordsRetry, idleRecordsRetry = 10 * time.Second, time.Minute
)

// A triggerWatch checks, before each note, that every recorded trigger is at work. Without one, no row is
// enqueued, and the outbox looks as if nothing had been written.
type triggerWatch struct {
	*runner
	searchedAt mono.Instant
	unusableAt mono.Instant // when the records last could not be read
	needed     bool         // whether a trigger or a record has been seen
	// last is the records as last read, which are watched while their table can't be.
	last []record
	// unsaved has the changes to records that this relay may not write.
	unsaved  map[string]change
	examined map[string]examination
	warned   map[string]bool
}

type change struct{ from, to string }

type examination struct {
	at       mono.Instant
	version  string
	findings []Finding
}

// check returns the caches for which the watermark must stay where it is.
func (w *triggerWatch) check(ctx context.Context) (unseen []string, err error) {
	records, found, err := w.read(ctx)
	if err != nil {
		return nil, err
	}
	var broken relay.BrokenTriggers
	var texts []string
	for _, r := range records {
		failure, err := w.checkOne(ctx, r, found[r.name])
		if err != nil {
			return nil, err
		}
		if failure.Problem != "" {
			unseen = append(unseen, r.Cache)
			if !slices.Contains(broken.Tables, r.Table) {
				broken.Tables = append(broken.Tables, r.Table)
			}
			texts = append(texts, failure.Problem+"; "+failure.Fix)
		}
	}
	if broken.Text = strings.Join(texts, "; and "); unseen != nil {
		err = &broken
	}
	w.relay.Report(ctx, relay.AlertTrigger, err)
	return unseen, nil
}

func (w *triggerWatch) read(ctx context.Context) (_ []record, found map[string][]installed, err error) {
	now, retry := mono.Now(), idleRecordsRetry
	if w.needed {
		retry = recordsRetry
	}
	if w.unusableAt == 0 || now.Sub(w.unusableAt) >= retry {
		w.unusableAt = 0
		switch records, err := w.db.records(ctx); {
		case err == nil:
			w.last = records
		case w.canDoWithout(err):
			w.unusableAt = now
		default:
			return nil, nil, err
		}
	}
	if len(w.last) == 0 && now.Sub(w.searchedAt) < searchInterval {
		return nil, nil, nil
	}
	w.searchedAt = now
	if found, err = w.db.installedTriggers(ctx, w.last, false); err != nil {
		return nil, nil, err
	}
	w.needed = w.needed || len(found)+len(w.last) > 0
	if w.unusableAt == 0 && w.hasNew(w.last, found) {
		records, withBodies, err := w.db.adoptTriggers(ctx, false)
		switch {
		case err == nil:
			w.last, found = records, withBodies
		case w.canDoWithout(err):
			w.unusableAt = now
		default:
			return nil, nil, err
		}
	}
	return w.last, found, nil
}

// canDoWithout reports whether the records' table is missing or beyond this user's rights, and warns of that.
func (w *triggerWatch) canDoWithout(err error) bool {
	unusable := sqlerror.IsMissing(err) || sqlerror.IsDenied(err)
	if unusable && w.needed {
		w.warn(Finding{Problem: "triggers can't be recorded: " + err.Error(), Fix: w.db.recordsFix()})
	}
	return unusable
}

// update changes what a record has seen, if need be only for this relay.
func (w *triggerWatch) update(ctx context.Context, r record, seen string) error {
	err := w.db.updateRecord(ctx, r, seen)
	if w.canDoWithout(err) {
		w.unsaved[r.name] = change{r.seen, seen}
		return nil
	}
	delete(w.unsaved, r.name)
	return err
}

func (w *triggerWatch) hasNew(records []record, found map[string][]installed) bool {
	for name := range found {
		if !slices.ContainsFunc(records, func(r record) bool { return r.name == name }) {
			return true
		}
	}
	return false
}

func (w *triggerWatch) checkOne(ctx context.Context, r record, parts []installed) (failure Finding, err error) {
	seen := r.seen
	if c, ok := w.unsaved[r.name]; ok && c.from == r.seen {
		seen = c.to
	}
	version, problem := r.state(w.db.dialect, parts)
	if problem != "" {
		failure = w.db.brokenTrigger(ctx, r, parts, problem)
	} else if failure, err = w.examine(ctx, r, version); err != nil {
		return failure, err
	}
	switch {
	case failure.Warning: // it is there, and hidden
		w.warn(failure)
		if seen == seenNone {
			err = w.accept(ctx, r, seenAny, true)
		}
		return Finding{}, err
	case failure.Problem != "" && seen != seenNone:
		err = w.update(ctx, r, seenNone)
	case failure.Problem == "" && seen != version:
		err = w.accept(ctx, r, version, seen != seenAny)
	}
	return failure, err
}

// accept records a new version of a trigger. If writes may have been missed before it, the cache is cleared first.
func (w *triggerWatch) accept(ctx context.Context, r record, version string, missed bool) error {
	found, err := w.db.installedTriggers(ctx, []record{r}, true)
	if err != nil {
		return err
	}
	if parts := r.on(w.db.dialect, found[r.name]); len(parts) > 0 {
		if t, ok := parseTrigger(parts[0].body); ok { // printed DDL may have changed its options
			t.Schema, t.Table, t.Definer = r.Schema, r.Table, r.Definer
			r.Trigger = t
		}
	}
	if missed {
		if _, err := w.db.exec(ctx, "INSERT INTO {p}_outbox (cache_name, cache_key, whole_cache, second_delete) VALUES (?, '', 1, ?)",
			r.Cache, millis(r.SecondDelete)); err != nil {
			return err
		}
	}
	return w.update(ctx, r, version)
}

// examine returns the first failure among a trigger's columns, and logs each warning once.
func (w *triggerWatch) examine(ctx context.Context, r record, version string) (failure Finding, err error) {
	e := w.examined[r.name]
	if e.version != version || mono.Now().Sub(e.at) >= examineInterval {
		e = examination{at: mono.Now(), version: version}
		if e.findings, err = w.db.checkTable(ctx, r); err != nil {
			return failure, err
		}
		w.examined[r.name] = e
	}
	for _, f := range e.findings {
		if !f.Warning {
			return f, nil
		}
		w.warn(f)
	}
	return failure, nil
}

func (w *triggerWatch) warn(f Finding) {
	if !w.warned[f.Problem] {
		w.warned[f.Problem] = true
		w.Outbox.warn(f)
	}
}

func (o *Outbox) warn(f Finding) { o.cfg.Logger.Warn("seawall: "+f.Problem, "fix", f.Fix) }

// brokenTrigger describes a trigger that is not seen at work. It is a warning if that is only for want of a right.
func (d *database) brokenTrigger(ctx context.Context, r record, parts []installed, problem string) Finding {
	if d.dialect == MySQL && len(parts) == 0 && d.isHidden(ctx, r) {
		if lacking, err := d.lackingOnMySQL(ctx, r, "", right{"TRIGGER", r.Table}); err == nil && lacking != "" {
			return r.finding(true, r.subject()+" is hidden from this user, so a table swap would go unnoticed", "GRANT "+lacking+" TO the relay's user")
		}
		problem = "is on another table, which was renamed or swapped"
	}
	return r.finding(false, r.subject()+" "+problem,
		fmt.Sprintf("as the table's owner, run `%s`, which also clears the cache; if it is no longer wanted under these names, add --drop", r.command(d.prefix)))
}

// isHidden reports whether all of a record's triggers exist out of this user's sight. MySQL shows a trigger only to those
// with a right on its table, but asked for one by name, it says whether that exists.
func (d *database) isHidden(ctx context.Context, r record) bool {
	for _, event := range triggerEvents {
		if _, err := d.catalog().Texts(ctx, "SHOW CREATE TRIGGER "+r.name+"_"+event); !sqlerror.IsDenied(err) {
			return false
		}
	}
	return true
}
