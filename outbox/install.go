package outbox

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/seawall-go/seawall/internal/relay/sqlerror"
)

// lockWaitSeconds is how long an install on MySQL waits for a lock.
const lockWaitSeconds = 5

// InstallTrigger creates a trigger or replaces it, which briefly locks the table. If it is there as it should be, nothing
// is changed. If it was missing, broken or different, the relay then clears the cache.
//
// It fails if the trigger could never work, or would make the table's writes fail. It logs a warning for each reason
// why a key might not match, or a write go unseen.
func (o *Outbox) InstallTrigger(ctx context.Context, t Trigger) error {
	s, err := newTriggerSQL(o.cfg, t)
	if err != nil {
		return err
	}
	return s.explain(o.install(ctx, s))
}

func (s triggerSQL) explain(err error) error {
	if err == nil {
		return nil
	}
	if sqlerror.IsDenied(err) {
		err = fmt.Errorf("%w; connect as the table's owner", err)
	} else if sqlerror.HasCode(err, "1205") {
		err = fmt.Errorf("%w; an open transaction on the table or the outbox, or a backup, holds the lock; "+
			"run this again once that has ended; `seawall doctor` shows whether a trigger is at work meanwhile", err)
	} else if sqlerror.HasCode(err, "1360") {
		err = fmt.Errorf("%w; it was dropped meanwhile, so install it again", err)
	}
	return fmt.Errorf("outbox: the trigger for %s on %q: %w", s.Cache, s.Table, sqlerror.Explain(err))
}

func (o *Outbox) install(ctx context.Context, s triggerSQL) error {
	wanted := record{name: s.name, definition: definition{Trigger: s.Trigger}}
	if err := o.vet(ctx, s, &wanted); err != nil {
		return err
	}
	records, found, recordsErr := o.db.adoptTriggers(ctx, false)
	if sqlerror.IsMissing(recordsErr) || sqlerror.IsDenied(recordsErr) {
		o.warn(Finding{Problem: "triggers can't be watched: " + recordsErr.Error(), Fix: o.db.recordsFix()})
		return o.db.apply(ctx, DDL{Statements: s.replace(nil)})
	} else if recordsErr != nil {
		return recordsErr
	}
	seen, change, err := o.db.compare(ctx, &wanted, records, found[s.name])
	if err != nil || !change {
		return err
	}
	// In the same transaction, where there is one, so that no relay misjudges the new version, and no failure loses the clear.
	setSeen := fmt.Sprintf("UPDATE %s_triggers SET seen = '%s' WHERE name = '%s' AND seen <> '%s'", s.prefix, seen, s.name, seenNone)
	statements := append(s.replace(found[s.name]), setSeen)
	if _, problem := wanted.state(s.dialect, found[s.name]); s.dialect == MySQL && problem != "" && !o.db.isHidden(ctx, wanted) {
		// MySQL has no such transaction, and once the trigger is mended nothing else would show that it was broken.
		statements = slices.Insert(statements, 0, setSeen)
	}
	if err := o.db.apply(ctx, DDL{Statements: statements}); err != nil {
		return err
	}
	wanted.seen = seen
	if err := o.db.recordInstall(ctx, wanted); err != nil {
		return err
	}
	return o.db.dropAliases(ctx, s, records)
}

// replace returns the statements that install the trigger in place of what was found under its name.
func (s triggerSQL) replace(found []installed) []string {
	statements := s.create()
	if s.dialect != MySQL {
		return statements
	}
	var elsewhere []string
	for _, old := range found {
		switch drop := "DROP TRIGGER IF EXISTS " + s.quote(old.name); {
		case !strings.EqualFold(old.table, s.Table): // it can't be dropped while this table is locked
			elsewhere = append(elsewhere, drop)
		case slices.ContainsFunc(triggerEvents, func(event string) bool { return old.name == s.name+"_"+event }):
			// This fails if another install has stopped halfway since, which leaves its gap for the watch to find.
			statements = slices.Insert(statements, slices.Index(statements, s.lockTable())+1, "SHOW CREATE TRIGGER "+old.name)
		default: // it may be at work under another name, so it goes while the table is locked
			statements = slices.Insert(statements, slices.Index(statements, unlockTables), drop)
		}
	}
	// Locking a table that has a trigger locks the outbox too, so the writers of every table queue behind the wait.
	limitWait := "SET @seawall_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = " + strconv.Itoa(lockWaitSeconds)
	return slices.Concat([]string{limitWait}, elsewhere, statements, []string{"SET SESSION lock_wait_timeout = @seawall_wait"})
}

// vet refuses a trigger that can't work, warns of the rest, and finds its table's schema.
func (o *Outbox) vet(ctx context.Context, s triggerSQL, r *record) error {
	d := o.db
	if _, err := d.catalog().Texts(ctx, "SELECT 1 FROM "+s.prefix+"_outbox WHERE 1 = 0"); sqlerror.IsMissing(err) {
		return fmt.Errorf("%w; migrate the outbox first", err)
	}
	if _, err := d.catalog().Texts(ctx, "SELECT 1 FROM "+s.table()+" AS t, "+s.prefix+"_outbox AS o WHERE 1 = 0"); err != nil {
		return err
	}
	switch d.dialect {
	case Postgres:
		if err := d.queryRow(ctx, statementTimeout, "SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(?)",
			[]any{s.table()}, &r.In); err != nil {
			return err
		}
	case SQLite:
		var encoding string
		if err := d.queryRow(ctx, statementTimeout, "PRAGMA encoding", nil, &encoding); err != nil {
			return err
		} else if encoding != "UTF-8" {
			return fmt.Errorf("it would write its keys in the database's encoding, %s, and they must be UTF-8", encoding)
		}
	case MySQL:
		if err := d.queryRow(ctx, statementTimeout, "SELECT COALESCE(NULLIF(?, ''), CURRENT_USER())", []any{r.Definer}, &r.Definer); err != nil {
			return err
		}
	}
	findings, err := d.checkTable(ctx, *r)
	if err == nil && d.dialect == MySQL {
		var definer []Finding
		definer, err = d.checkDefiner(ctx, *r, r.Definer)
		findings = append(findings, definer...)
	}
	for _, f := range findings {
		if !f.Warning {
			return errors.New(strings.Replace(f.Problem, "every write to the table fails", "every write to the table would fail", 1) + "; " + f.Fix)
		}
		o.warn(f)
	}
	return err
}

// compare reports whether a trigger must be installed, and what its record should then have seen.
func (d *database) compare(ctx context.Context, wanted *record, records []record, parts []installed) (seen string, change bool, err error) {
	i := slices.IndexFunc(records, func(r record) bool { return r.name == wanted.name })
	if i < 0 {
		seen, err := d.seenOfNewTrigger(ctx)
		return seen, true, err
	}
	expected := d.parsed(wanted.Trigger)
	if !reflect.DeepEqual(d.parsed(records[i].Trigger), expected) {
		// The triggers may have been changed already, by printed DDL or by an install that was cut short of its record.
		return seenNone, true, nil
	}
	version, problem := wanted.state(d.dialect, parts)
	if problem != "" || records[i].seen != seenAny && records[i].seen != version {
		return seenNone, problem != "" || !d.isCurrent(wanted.Trigger, wanted.on(d.dialect, parts)), nil
	}
	parts = wanted.on(d.dialect, parts)
	present, _ := parseTrigger(parts[0].body)
	if !reflect.DeepEqual(present, expected) {
		return seenNone, true, nil
	}
	return seenAny, !d.isCurrent(wanted.Trigger, parts) || d.dialect == MySQL && parts[0].definer != wanted.Definer, nil
}

// parsed returns a Trigger as it would be read back from its body, so that two spellings of it compare equal.
func (d *database) parsed(t Trigger) Trigger {
	t, _ = parseTrigger(triggerSQL{Trigger: t, tables: d.tables}.body("delete"))
	return t
}

// isCurrent reports whether triggers have the bodies that this release would give them.
func (d *database) isCurrent(t Trigger, parts []installed) bool {
	s := triggerSQL{Trigger: t, tables: d.tables}
	s.SecondDelete = time.Duration(millis(t.SecondDelete)) * time.Millisecond
	return !slices.ContainsFunc(parts, func(i installed) bool {
		return !slices.ContainsFunc(triggerEvents, func(event string) bool { return i.body == strings.ReplaceAll(s.body(event), schemaMark, "") })
	})
}

func (d *database) recordInstall(ctx context.Context, r record) error {
	if err := d.addRecord(ctx, r); err != nil {
		return err
	}
	_, err := d.exec(ctx, "UPDATE {p}_triggers SET definition = ? WHERE name = ?", r.json(), r.name)
	return err
}

// DropTrigger removes a trigger, if it exists, and ends its watch.
func (o *Outbox) DropTrigger(ctx context.Context, t Trigger) error {
	s, err := newTriggerSQL(o.cfg, t)
	if err != nil {
		return err
	}
	records, err := o.db.records(ctx)
	switch {
	case sqlerror.IsMissing(err):
		err = o.db.apply(ctx, DDL{Statements: s.drop()})
	case sqlerror.IsDenied(err):
		o.warn(Finding{Problem: "the trigger's watch, if it has one, can't be ended: " + err.Error(), Fix: o.db.recordsFix()})
		err = o.db.apply(ctx, DDL{Statements: s.drop()})
	case err == nil:
		err = errors.Join(o.db.dropNamed(ctx, s), o.db.dropAliases(ctx, s, records))
	}
	return s.explain(err)
}

func (d *database) dropNamed(ctx context.Context, s triggerSQL) error {
	return d.apply(ctx, DDL{Statements: append(s.drop(), fmt.Sprintf("DELETE FROM %s_triggers WHERE name = '%s'", s.prefix, s.name))})
}

// dropAliases removes the same trigger under another name, which it has if its table was renamed before it was recorded.
func (d *database) dropAliases(ctx context.Context, s triggerSQL, records []record) error {
	own := s.name
	for _, r := range records {
		if s.name = r.name; r.name != own && d.nameOf(r.Trigger) == own && d.triggerName.MatchString(r.name+"_row") {
			if err := d.dropNamed(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}
