package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/seawall-go/seawall/internal/relay/catalog"
	"github.com/seawall-go/seawall/internal/relay/sqlerror"
	"github.com/seawall-go/seawall/internal/strict"
)

// A Finding is the result of one check. It passed if Problem is empty.
type Finding struct {
	Check        string  // "rights", "server", "strict", "trigger" or "hidden definer"; later releases may add more
	Trigger      Trigger // the one that was checked, if any, with a tag's name in Cache
	Problem, Fix string
	Warning      bool // the watermark moves in spite of it
}

const (
	checkRights  = "rights"
	checkServer  = "server"
	checkStrict  = "strict"
	checkTrigger = "trigger"

	checkHiddenDefiner = "hidden definer"
)

// Check examines this user's rights on the tables, and each trigger with its table and its definer, as `seawall doctor`
// does. It changes nothing, and fails only if the database does.
func (o *Outbox) Check(ctx context.Context) ([]Finding, error) {
	_, err := o.db.state(ctx)
	if err != nil {
		return nil, err
	}
	var replica bool
	var rule strict.State
	if err := o.db.queryRow(ctx, statementTimeout, "SELECT {replica}, "+selectRule, nil, &replica, &rule); err != nil {
		return nil, err
	}
	var findings []Finding
	if replica {
		findings = []Finding{{Check: checkServer, Problem: "the database is a standby or read-only", Fix: "connect the relay to the primary"}}
	} else if findings, err = o.db.checkRights(ctx); err != nil {
		return nil, err
	}
	const resume = "once Redis is back and a relay runs, run `seawall outbox resume`"
	switch rule {
	case strict.Enforced:
	case strict.Suspended:
		findings = append(findings, Finding{Check: checkStrict, Problem: "strict writes are suspended, so strict caches read only the database", Fix: resume, Warning: true})
	case strict.Changing:
		findings = append(findings, Finding{Check: checkStrict, Problem: unfinished, Fix: resume + "; until then, `seawall outbox suspend`", Warning: true})
	}
	triggers, err := o.db.checkTriggers(ctx)
	return append(findings, triggers...), err
}

// checkRights tries each kind of statement on no rows, since a right may come through a role or a pattern.
func (d *database) checkRights(ctx context.Context) (findings []Finding, err error) {
	// MariaDB wants every column that has no default, even for no rows.
	for _, t := range [][]string{
		{"outbox", "cache_name", "cache_key"}, {"relay", "id", "format", "database_id"},
		{"operations", "id", "fingerprint", "write_id", "created_at"}, {"caches", "cache_name"}, {"triggers", "name", "definition", "seen"},
	} {
		table, columns := d.prefix+"_"+t[0], t[1:]
		var lacking []string
		for _, statement := range []string{
			"SELECT * FROM " + table,
			fmt.Sprintf("INSERT INTO %s (%s) SELECT NULL%s FROM (SELECT 1) AS one", table, strings.Join(columns, ", "), strings.Repeat(", NULL", len(columns)-1)),
			"UPDATE " + table + " SET " + columns[0] + " = NULL", "DELETE FROM " + table,
		} {
			switch _, err := d.exec(ctx, statement+" WHERE 1 = 0"); {
			case sqlerror.IsDenied(err):
				lacking = append(lacking, strings.Fields(statement)[0])
			case err != nil && !sqlerror.IsMissing(err):
				return nil, err
			}
		}
		if rights := strings.Join(lacking, ", "); rights != "" {
			findings = append(findings, Finding{
				Check: checkRights, Problem: fmt.Sprintf("this user lacks %s on %s, which the relay needs", rights, table),
				Fix: fmt.Sprintf("GRANT %s ON %s TO the relay's user", rights, table), Warning: t[0] == "triggers",
			})
		}
	}
	if findings == nil {
		findings = []Finding{{Check: checkRights}}
	}
	return findings, nil
}

func (d *database) checkTriggers(ctx context.Context) (findings []Finding, err error) {
	records, recordsErr := d.records(ctx)
	if recordsErr != nil && !sqlerror.IsMissing(recordsErr) && !sqlerror.IsDenied(recordsErr) {
		return nil, recordsErr
	}
	found, err := d.installedTriggers(ctx, records, true)
	if err != nil {
		return nil, err
	}
	if recordsErr != nil && len(found) > 0 {
		findings = []Finding{{Check: checkTrigger, Problem: "triggers can't be watched: " + recordsErr.Error(), Fix: d.recordsFix(), Warning: true}}
	}
	unknown, err := d.unrecorded(ctx, records, found)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(unknown, func(a, b record) int { return strings.Compare(a.name, b.name) })
	for _, r := range append(records, unknown...) {
		own, err := d.checkRecord(ctx, r, found[r.name])
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(own, func(f Finding) bool { return f.Check == checkTrigger }) {
			own = append(own, r.finding(false, "", ""))
		}
		findings = append(findings, own...)
	}
	return findings, nil
}

func (d *database) checkRecord(ctx context.Context, r record, parts []installed) ([]Finding, error) {
	if _, problem := r.state(d.dialect, parts); problem != "" {
		return []Finding{d.brokenTrigger(ctx, r, parts, problem)}, nil
	}
	findings, err := d.checkTable(ctx, r)
	if err != nil {
		return nil, err
	}
	parts = r.on(d.dialect, parts)
	definer, err := d.checkDefiner(ctx, r, parts[0].definer)
	if !d.isCurrent(r.Trigger, parts) && parts[0].body != "" {
		findings = append(findings, r.finding(true, r.subject()+" is an earlier release's: it misses keys that are times or padded, "+
			"and can fail a write after a change to its columns or, on PostgreSQL, by a role with no right on the outbox", "as the table's owner, run `"+r.command(d.prefix)+"`"))
	}
	return append(definer, findings...), err
}

func (r record) finding(warning bool, problem, fix string) Finding {
	return Finding{Check: checkTrigger, Trigger: r.Trigger, Problem: problem, Fix: fix, Warning: warning}
}

// lostColumnFix never leaves the table without a trigger, since nothing would then report the writes that are missed.
func (d *database) lostColumnFix(r record, column string) string {
	if slices.Contains(r.KeyColumns, column) {
		return fmt.Sprintf("first install it with --key naming the present columns; then, if this one is installed, remove it with `%s --drop`", r.command(d.prefix))
	}
	r.VersionColumn = ""
	return fmt.Sprintf("as the table's owner, run `%s`, and add --version-column if another column has the version", r.command(d.prefix))
}

// checkTable returns what is wrong with the table that a trigger is on, or is to be put on.
func (d *database) checkTable(ctx context.Context, r record) (findings []Finding, err error) {
	s := triggerSQL{Trigger: r.Trigger, tables: d.tables}
	s.Schema = cmp.Or(r.In, r.Schema)
	wanted := slices.DeleteFunc(append([]string{r.VersionColumn}, r.KeyColumns...), func(name string) bool { return name == "" })
	var columns catalog.Columns
	switch d.dialect {
	case Postgres:
		columns, err = catalog.Postgres(ctx, d.catalog(), s.table())
	case MySQL:
		columns, err = catalog.MySQL(ctx, d.catalog(), "", r.Table)
	default:
		columns, err = catalog.SQLite(ctx, d.catalog(), r.Table, wanted)
	}
	if sqlerror.IsDenied(err) || err == nil && d.dialect == MySQL && columns.Empty() {
		return nil, nil // a relay needs no right on the table
	} else if err != nil {
		return nil, err
	}
	table := fmt.Sprintf("the table %q", r.Table)
	for _, name := range wanted {
		switch c, ok := columns.Find(name); {
		case !ok:
			findings = append(findings, r.finding(false, fmt.Sprintf("%s has no column %q, which the trigger for %s needs", table, name, r.Cache),
				d.lostColumnFix(r, name)))
		case c.Virtual:
			findings = append(findings, r.finding(false, fmt.Sprintf("column %q of %s is a virtual generated column, which is NULL in a trigger", name, table),
				"make it STORED, or use the columns that it is made from"))
		case slices.Contains(r.KeyColumns, name) && !r.BinaryUUID:
			if problem, fix := c.Doubt(table, r.FoldCase); problem != "" {
				findings = append(findings, r.finding(true, problem, fix))
			}
		}
	}
	if d.dialect != MySQL {
		return findings, nil
	}
	rows, err := d.catalog().Texts(ctx, "SHOW CREATE TABLE "+s.table())
	if err != nil {
		if sqlerror.IsDenied(err) || sqlerror.IsMissing(err) {
			err = nil
		}
		return findings, err
	}
	for _, c := range catalog.Cascades(rows[0][1]) {
		findings = append(findings, r.finding(true,
			fmt.Sprintf("the foreign key %q lets a write to %q change rows of %s, and MySQL fires no trigger for those", c.Name, c.Parent, table),
			fmt.Sprintf("make it RESTRICT and have the writers change the rows themselves, or have the entries depend on a tag that a trigger on %q invalidates", c.Parent)))
	}
	return findings, nil
}
