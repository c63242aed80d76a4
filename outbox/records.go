package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/seawall-go/seawall/internal/base/lists"
)

// A record is a row of the table of triggers: one that is meant to be there.
type record struct {
	name string
	definition
	// seen is the version of its triggers for which the cache is known to be right.
	seen string
}

// A definition is stored as JSON. A tag's name is in Cache.
type definition struct {
	Trigger
	// In is the schema that the table was found in, on PostgreSQL.
	In string
}

// The values of seen that are no version.
const (
	seenAny  = ""      // the first version that a relay finds will do
	seenNone = "clear" // writes may have been missed
)

func (d *database) recordsFix() string {
	return fmt.Sprintf("run `seawall outbox migrate` as a user who may create tables, and grant SELECT, INSERT, UPDATE and DELETE on %s_triggers", d.prefix)
}

func (d *database) records(ctx context.Context) ([]record, error) {
	rows, err := queryAll(ctx, d, statementTimeout, func(row *[3]string) []any { return []any{&row[0], &row[1], &row[2]} },
		"SELECT name, definition, seen FROM {p}_triggers ORDER BY name")
	all := make([]record, len(rows))
	for i, row := range rows {
		all[i] = record{name: row[0], seen: row[2]}
		if err := json.Unmarshal([]byte(row[1]), &all[i].definition); err != nil {
			return nil, fmt.Errorf("outbox: the row %q of %s_triggers: %w", row[0], d.prefix, err)
		}
	}
	return all, err
}

func (def definition) json() string {
	text, _ := json.Marshal(def) // it has only strings, numbers and bools
	return string(text)
}

func (d *database) addRecord(ctx context.Context, r record) error {
	_, err := d.exec(ctx, "{insertNew} INTO {p}_triggers (name, definition, seen) VALUES (?, ?, ?) {ifNew}", r.name, r.json(), r.seen)
	return err
}

// updateRecord does nothing if another has changed it since it was read.
func (d *database) updateRecord(ctx context.Context, r record, seen string) error {
	_, err := d.exec(ctx, "UPDATE {p}_triggers SET definition = ?, seen = ? WHERE name = ? AND seen = ?", r.json(), seen, r.name, r.seen)
	return err
}

// adoptTriggers records the triggers of an earlier release, of printed DDL, or of an install that was cut short. It returns the
// records and the triggers as they were, read in that order so that one that is being dropped is not recorded again.
//
// A trigger with this release's body is new. On SQLite an earlier release's can have the same body, so there none is taken for
// new if the table of records has only just been added.
func (d *database) adoptTriggers(ctx context.Context, justAdded bool) ([]record, map[string][]installed, error) {
	records, err := d.records(ctx)
	if err != nil {
		return nil, nil, err
	}
	found, err := d.installedTriggers(ctx, records, true)
	if err != nil {
		return nil, nil, err
	}
	unknown, err := d.unrecorded(ctx, records, found)
	for i, r := range unknown {
		if (!justAdded || d.dialect != SQLite) && d.isCurrent(r.Trigger, found[r.name]) {
			if unknown[i].seen, err = d.seenOfNewTrigger(ctx); err != nil {
				return nil, nil, err
			}
		}
		if err := d.addRecord(ctx, unknown[i]); err != nil {
			return nil, nil, err
		}
	}
	return append(records, unknown...), found, err
}

// unrecorded returns the records that are lacking for some triggers, which were read with their bodies.
func (d *database) unrecorded(ctx context.Context, records []record, found map[string][]installed) (unknown []record, err error) {
	for name, parts := range found {
		if slices.ContainsFunc(records, func(r record) bool { return r.name == name }) {
			continue
		}
		t, ok := parseTrigger(parts[0].body)
		if !ok {
			continue
		}
		r := record{name: name, definition: definition{t, parts[0].schema}, seen: seenAny}
		if err := d.findTable(ctx, &r, parts[0].table); err != nil {
			return nil, err
		}
		if d.dialect == MySQL {
			r.Definer = parts[0].definer
		}
		unknown = append(unknown, r)
	}
	return unknown, nil
}

// seenOfNewTrigger asks for a clear if a relay has served these tables, as the cache may then hold rows that were written with no trigger.
func (d *database) seenOfNewTrigger(ctx context.Context) (string, error) {
	state, err := d.state(ctx)
	if state.recorded.History != 0 {
		return seenNone, err
	}
	return seenAny, err
}

var tableQueries = map[Dialect]string{
	Postgres: "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND nspname = ?",
	MySQL:    "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND ? = ''",
	SQLite:   "SELECT name FROM sqlite_master WHERE type = 'table' AND ? = ''",
}

// findTable sets the table that a trigger was installed on, which its name tells. If another table has taken that name
// since, it is that one. If none has it, the trigger's present table was only renamed.
func (d *database) findTable(ctx context.Context, r *record, present string) error {
	named := func(table string) bool {
		r.Table = table
		return slices.ContainsFunc([]string{"", r.In}, func(schema string) bool {
			r.Schema = schema
			return d.nameOf(r.Trigger) == r.name
		})
	}
	if named(present) {
		return nil
	}
	tables, err := queryAll(ctx, d, statementTimeout, column[string], tableQueries[d.dialect], r.In)
	if !slices.ContainsFunc(tables, named) {
		r.Schema, r.Table = r.In, present
	}
	return err
}

// on returns those of a record's triggers that are on its table.
func (r record) on(d Dialect, parts []installed) []installed {
	return lists.Filter(parts, func(i installed) bool {
		return i.schema == r.In && (i.table == r.Table || d != Postgres && strings.EqualFold(i.table, r.Table))
	})
}

// state returns the version of a record's triggers, or what is wrong with them.
func (r record) state(d Dialect, parts []installed) (version, problem string) {
	here, suffixes := r.on(d, parts), triggerEvents
	if d == Postgres {
		suffixes = []string{"row", "truncate"}
	}
	// A tool that changes a schema online may add to a name, so one suffix can be there twice.
	lacks := func(suffix string) bool {
		return !slices.ContainsFunc(here, func(i installed) bool { return strings.Contains(i.name, r.name+"_"+suffix) })
	}
	switch {
	case len(here) == 0 && len(parts) > 0:
		return "", fmt.Sprintf("is on the table %q, which was renamed or swapped", parts[0].table)
	case slices.ContainsFunc(suffixes, lacks):
		return "", "is missing"
	case slices.ContainsFunc(here, func(i installed) bool { return !i.enabled }):
		return "", "is disabled"
	}
	return strings.Join(lists.Map(here, func(i installed) string { return i.version }), " "), ""
}

func (r record) subject() string {
	return fmt.Sprintf("the trigger for %s on the table %q", r.Cache, r.Table)
}

// command returns the command that installs the trigger again, for a POSIX shell.
func (r record) command(prefix string) string {
	words := []string{"seawall outbox triggers", r.Cache}
	flag := func(name, value, usual string) {
		if value != usual {
			if strings.Trim(value, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.@%") != "" {
				value = "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
			}
			words = append(words, "--"+name, value)
		}
	}
	flag("schema", r.Schema, "")
	flag("table", r.Table, "")
	for _, column := range r.KeyColumns {
		if strings.ContainsAny(column, ",\"\n") { // --key takes a line of CSV
			column = `"` + strings.ReplaceAll(column, `"`, `""`) + `"`
		}
		flag("key", column, "")
	}
	flag("separator", r.Separator, ":")
	flag("version-column", r.VersionColumn, "")
	flag("second-delete", r.SecondDelete.String(), "0s")
	flag("definer", r.Definer, "")
	flag("table-prefix", prefix, "seawall")
	for i, set := range []bool{len(r.KeyColumns) == 0, r.FoldCase, r.BinaryUUID} {
		if set {
			words = append(words, []string{"--tag", "--fold-case", "--binary-uuid"}[i])
		}
	}
	return strings.Join(words, " ")
}
