package outbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/relay/sqlerror"
)

// migrationLock is the key of PostgreSQL's advisory lock: "seawall" in ASCII.
const migrationLock = "32481138704313452"

// lockPause is how long writers are left alone between two tries at a lock on MySQL.
const lockPause = 2 * time.Second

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
	case MySQL:
		return d.applyOnMySQL(ctx, statements)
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
				discard(conn)
			}
			return err
		}
	}
	return nil
}

// applyOnMySQL waits for a lock only a second at a time, since writers queue behind a statement that waits. Locking
// a table that has a trigger locks the outbox too, so those can be the writers of every table.
func (d *database) applyOnMySQL(ctx context.Context, statements []string) error {
	conn, err := d.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer discard(conn)
	for _, statement := range append([]string{"SET SESSION lock_wait_timeout = 1"}, statements...) {
		_, err := conn.ExecContext(ctx, statement)
		for sqlerror.HasCode(err, "1205") {
			if ended := mono.Sleep(ctx, lockPause); ended != nil {
				return fmt.Errorf("%w, behind an open transaction: %w", ended, err)
			}
			_, err = conn.ExecContext(ctx, statement)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// discard closes a connection for good, which ends its locks and its settings.
func discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }
