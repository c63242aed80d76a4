package outbox

import (
	"context"
	"database/sql/driver"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/relay/sqlerror"
)

// format is the version of the tables that this release reads and writes.
const format = 1

// migrationLock is the key of PostgreSQL's advisory lock: "seawall" in ASCII.
const migrationLock = "32481138704313452"

var (
	errFormat = errors.New("outbox: the tables have a format that this release does not know")
	errBusy   = errors.New("outbox: SQLite has no busy timeout, so the relay would make other writers fail; " +
		"set PRAGMA busy_timeout in the DSN, or call SetMaxOpenConns(1)")
)

//go:embed schema/*.sql
var schemas embed.FS

// DDL is SQL for a migration tool or a database's own client.
type DDL struct {
	// Statements are to be run in order, on one connection. None ends with a semicolon.
	Statements []string

	dialect Dialect
}

// String returns a script for psql, mysql or sqlite3.
func (d DDL) String() string {
	if d.dialect == MySQL && slices.ContainsFunc(d.Statements, func(s string) bool { return strings.Contains(s, ";") }) {
		return "DELIMITER //\n\n" + strings.Join(d.Statements, "//\n\n") + "//\n\nDELIMITER ;\n"
	}
	return strings.Join(d.Statements, ";\n\n") + ";\n"
}

// SchemaDDL returns what Migrate runs. Of cfg it reads only Dialect and TablePrefix.
func SchemaDDL(cfg Config) (DDL, error) {
	t, err := cfg.tables()
	if err != nil {
		return DDL{}, err
	}
	text, err := schemas.ReadFile("schema/" + cfg.Dialect.String() + ".sql")
	script := strings.TrimSuffix(t.sql(string(text)), ";\n")
	return DDL{Statements: strings.Split(script, ";\n\n"), dialect: cfg.Dialect}, err
}

// Migrate creates the outbox's tables, or adds what an earlier release's lack, beside which that release goes on working.
// Any number of processes may call it at once. If the tables exist, it takes no lock and needs no right to create.
// Without the right to add to them, it logs a warning.
func (o *Outbox) Migrate(ctx context.Context) error {
	if err := o.db.checkBusyTimeout(ctx); err != nil {
		return err
	}
	ddl, err := SchemaDDL(o.cfg)
	if err != nil {
		return err
	}
	if _, err = o.db.state(ctx); errors.Is(err, errFormat) {
		return err
	} else if err == nil {
		return errors.Join(o.addTriggerRecords(ctx, ddl), o.db.addLocks(ctx, ddl))
	}
	if err := o.db.apply(ctx, ddl); err != nil {
		return fmt.Errorf("outbox: creating the tables: %w", err)
	}
	_, err = o.db.state(ctx)
	return err
}

// ddlOf picks one table's statements. Even those of the others that change nothing would wait for writers.
func (t *tables) ddlOf(table string, schema DDL) DDL {
	schema.Statements = lists.Filter(schema.Statements, func(s string) bool { return strings.Contains(s, t.prefix+"_"+table) })
	return schema
}

func (o *Outbox) addTriggerRecords(ctx context.Context, schema DDL) error {
	_, err := o.db.records(ctx)
	lacking := sqlerror.IsMissing(err)
	if lacking {
		err = o.db.apply(ctx, o.db.ddlOf("triggers", schema))
	}
	if err == nil {
		_, _, err = o.db.adoptTriggers(ctx, lacking)
	}
	if sqlerror.IsDenied(err) {
		o.cfg.Logger.Warn("seawall: triggers can't be watched", "error", err, "fix", o.db.recordsFix())
		return nil
	}
	return err
}

// addLocks ignores a missing right, since only a strict cache needs them, and that says so itself.
func (d *database) addLocks(ctx context.Context, schema DDL) error {
	var complete bool
	err := d.queryRow(ctx, statementTimeout, "SELECT "+d.hasLocks(), nil, &complete)
	if !complete && (err == nil || sqlerror.IsMissing(err)) {
		err = d.apply(ctx, d.ddlOf("locks", schema))
	}
	if sqlerror.IsDenied(err) {
		return nil
	}
	return err
}

// apply runs DDL, as one transaction where the database allows it.
func (d *database) apply(ctx context.Context, ddl DDL) error {
	statements := ddl.Statements
	switch d.dialect {
	case Postgres:
		// Without the lock, two sessions can both pass IF NOT EXISTS.
		begin := []string{"BEGIN ISOLATION LEVEL READ COMMITTED", "SELECT pg_advisory_xact_lock(" + migrationLock + ")"}
		statements = slices.Concat(begin, statements, []string{"COMMIT"})
	case SQLite:
		statements = slices.Concat([]string{"BEGIN IMMEDIATE"}, statements, []string{"COMMIT"})
	}
	conn, err := d.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			if d.dialect == SQLite {
				// Closing the connection would lose a database in memory.
				_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
			} else {
				_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // closing it ends its locks
			}
			return err
		}
	}
	return nil
}

// checkBusyTimeout returns errBusy, or nil. Other faults are left for the next statement to report.
func (d *database) checkBusyTimeout(ctx context.Context) error {
	if d.dialect != SQLite || d.pool.Stats().MaxOpenConnections == 1 {
		return nil
	}
	var millis int
	if d.pool.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&millis) == nil && millis == 0 {
		return errBusy
	}
	return nil
}

func explainMissing(err error) error {
	if sqlerror.IsMissing(err) {
		return fmt.Errorf("%w; run `seawall outbox migrate`, or Outbox.Migrate", err)
	}
	return err
}
