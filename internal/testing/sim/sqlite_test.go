package sim

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"modernc.org/sqlite"

	"github.com/seawall-go/seawall/outbox"
)

// maxPrepared bounds a connection's statements, since some of the outbox's have ids in their text.
const maxPrepared = 2000

// A sqliteFile holds the outbox's tables. One run after another uses it, because to open a connection and prepare
// its statements costs more than a run does. A statement takes no fake time, and never waits for a lock.
type sqliteFile struct {
	source string
	driver sqlite.Driver

	mu    sync.Mutex
	start time.Time // of the present run
	idle  []*sqliteConn
}

type sqliteConn struct {
	driver.Conn
	prepared map[string]driver.Stmt
}

func openSQLite(t *testing.T) *sqliteFile {
	// With unix-excl, connections keep their locks in memory, which spares each statement its system calls.
	f := &sqliteFile{source: "file:" + filepath.Join(t.TempDir(), "db") + "?vfs=unix-excl&_pragma=journal_mode(wal)&_pragma=synchronous(off)"}
	f.driver.MustRegisterScalarFunction("julianday", 1, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		const year2000 = 2451544.5
		return year2000 + time.Since(f.start).Hours()/24, nil
	})
	t.Cleanup(func() {
		for _, c := range f.idle {
			for _, s := range c.prepared {
				s.Close()
			}
			c.Close()
		}
	})
	schema, err := outbox.SchemaDDL(outbox.Config{Dialect: outbox.SQLite})
	if err == nil {
		err = f.script(append(schema.Statements, "CREATE TABLE versions (last INTEGER)", "INSERT INTO versions VALUES (0)",
			"CREATE TABLE first_relay AS SELECT * FROM seawall_relay")...)
	}
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// reset makes the tables as new, and starts their clock.
func (f *sqliteFile) reset() error {
	f.start = time.Now()
	return f.script("UPDATE versions SET last = 0", "DELETE FROM seawall_outbox", "DELETE FROM sqlite_sequence", "DELETE FROM seawall_operations",
		"DELETE FROM seawall_caches", "DELETE FROM seawall_relay", "INSERT INTO seawall_relay SELECT * FROM first_relay")
}

func (f *sqliteFile) script(statements ...string) error {
	for _, text := range statements {
		if _, err := f.run(nil, statement{text: text}); err != nil {
			return err
		}
	}
	return nil
}

// borrow is called with the mutex held.
func (f *sqliteFile) borrow() (*sqliteConn, error) {
	if last := len(f.idle) - 1; last >= 0 {
		c := f.idle[last]
		f.idle = f.idle[:last]
		return c, nil
	}
	c, err := f.driver.Open(f.source)
	return &sqliteConn{c, map[string]driver.Stmt{}}, err
}

// run runs a statement in a transaction, or by itself if tx is nil.
func (f *sqliteFile) run(tx *sqliteConn, s statement) (_ *reply, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if tx == nil {
		if tx, err = f.borrow(); err != nil {
			return nil, err
		}
		defer func() { f.idle = append(f.idle, tx) }()
	}
	return tx.run(s)
}

func (f *sqliteFile) begin() (*sqliteConn, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	tx, err := f.borrow()
	if err == nil {
		_, err = tx.run(statement{text: "BEGIN"})
	}
	return tx, err
}

// end commits or rolls back. No other statement comes between that and the call of ended.
func (f *sqliteFile) end(tx *sqliteConn, how string, ended func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, err := tx.run(statement{text: how}); err != nil {
		panic(err) // in WAL mode, neither needs a further lock
	}
	ended()
	f.idle = append(f.idle, tx)
}

type statement struct {
	text    string
	args    []driver.NamedValue
	isQuery bool
}

func (c *sqliteConn) run(s statement) (_ *reply, err error) {
	prepared := c.prepared[s.text]
	if prepared == nil {
		if prepared, err = c.Prepare(s.text); err != nil {
			return nil, err
		}
		if len(c.prepared) < maxPrepared {
			c.prepared[s.text] = prepared
		} else {
			defer prepared.Close()
		}
	}
	if !s.isQuery {
		result, err := prepared.(driver.StmtExecContext).ExecContext(context.Background(), s.args)
		if err != nil {
			return nil, err
		}
		changed, err := result.RowsAffected()
		return &reply{changed: changed}, err
	}
	rows, err := prepared.(driver.StmtQueryContext).QueryContext(context.Background(), s.args)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for r := (&reply{columns: rows.Columns()}); ; {
		row := make([]driver.Value, len(r.columns))
		if err := rows.Next(row); errors.Is(err, io.EOF) {
			return r, nil
		} else if err != nil {
			return nil, err
		}
		r.rows = append(r.rows, row)
	}
}

// A reply is all that a statement returned. It implements driver.Rows.
type reply struct {
	changed int64
	columns []string
	rows    [][]driver.Value
}

func (r *reply) Columns() []string { return r.columns }

func (r *reply) Close() error { return nil }

func (r *reply) Next(dest []driver.Value) error {
	if len(r.rows) == 0 {
		return io.EOF
	}
	copy(dest, r.rows[0])
	r.rows = r.rows[1:]
	return nil
}
