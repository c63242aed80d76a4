package sim

import (
	"context"
	"database/sql/driver"
	"errors"
	"strconv"
	"strings"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/seawall-go/seawall/internal/base/mono"
)

const (
	busyTimeout = time.Second
	// stepsPerWrite scales down a statement's chance of a fault. At the plan's, few transactions would end, and each
	// would keep the one write lock from all the others.
	stepsPerWrite = 5
)

// A sqlLink is one process's slow and unreliable way to the SQLite file. It implements driver.Connector.
type sqlLink struct {
	store *link // of the same process
	world *world
	dice  *dice
	cut   condition
}

func (l *sqlLink) Connect(context.Context) (driver.Conn, error) {
	return &sqlConn{link: l, busyTimeout: busyTimeout}, nil
}

func (l *sqlLink) Driver() driver.Driver { return &l.world.sqlite.driver }

// pause passes the time before or after a statement.
func (l *sqlLink) pause(ctx context.Context) error {
	switch w := l.world; {
	case w.befalls(l.dice, w.plan.Pauses/stepsPerWrite):
		return mono.Sleep(ctx, l.dice.between(5*ms, longestDelay))
	case w.befalls(l.dice, 0.25):
		return mono.Sleep(ctx, l.dice.between(50*time.Microsecond, 3*ms))
	}
	return ctx.Err()
}

// reach carries a statement to the file.
func (l *sqlLink) reach(ctx context.Context) error {
	if err := l.pause(ctx); err != nil {
		return err
	}
	if w := l.world; l.store.dead.Load() || l.cut.holds() || w.db.down.holds() || w.befalls(l.dice, w.plan.LoadFailures/stepsPerWrite) {
		return errDatabase
	}
	return nil
}

// A sqlConn is a connection and, while it has one, its transaction.
type sqlConn struct {
	link        *sqlLink
	busyTimeout time.Duration
	tx          *sqliteConn
	onCommit    func()
}

type onCommitKey struct{}

// onCommit returns a context whose transaction calls committed at the instant of its commit, whatever its writer is told.
func onCommit(ctx context.Context, committed func()) context.Context {
	return context.WithValue(ctx, onCommitKey{}, committed)
}

func (c *sqlConn) BeginTx(ctx context.Context, _ driver.TxOptions) (_ driver.Tx, err error) {
	if err := c.link.reach(ctx); err != nil {
		return nil, err
	}
	c.onCommit = ctx.Value(onCommitKey{}).(func())
	c.tx, err = c.link.world.sqlite.begin()
	return c, err
}

// Commit ignores the transaction's context, so it can land after its writer has given up. SQLite loses no reply.
func (c *sqlConn) Commit() error {
	if err := c.link.reach(context.Background()); err != nil {
		return errors.Join(err, c.Rollback())
	}
	c.link.world.sqlite.end(c.tx, "COMMIT", c.onCommit)
	c.tx = nil
	return c.link.pause(context.Background())
}

func (c *sqlConn) Rollback() error {
	c.link.world.sqlite.end(c.tx, "ROLLBACK", func() { c.link.world.log.note(c.link.store.process, nil, "rolls back") })
	c.tx = nil
	return nil
}

func (c *sqlConn) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	if millis, ok := strings.CutPrefix(text, "PRAGMA busy_timeout = "); ok {
		n, err := strconv.Atoi(millis)
		c.busyTimeout = time.Duration(n) * ms
		return driver.ResultNoRows, err
	}
	r, err := c.run(ctx, statement{text: text, args: args})
	if err != nil {
		return nil, err
	}
	return driver.RowsAffected(r.changed), nil
}

func (c *sqlConn) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	if text == "PRAGMA busy_timeout" {
		return &reply{columns: []string{"timeout"}, rows: [][]driver.Value{{c.busyTimeout.Milliseconds()}}}, nil
	}
	return c.run(ctx, statement{text: text, args: args, isQuery: true})
}

// run polls for the write lock as SQLite would, but in fake time.
func (c *sqlConn) run(ctx context.Context, s statement) (*reply, error) {
	if err := c.link.reach(ctx); err != nil {
		return nil, err
	}
	w := c.link.world
	for waited := time.Duration(0); ; {
		r, err := w.sqlite.run(c.tx, s)
		if err == nil {
			if r.changed > 0 {
				w.log.note(c.link.store.process, nil, s.text)
			}
			return r, c.link.pause(ctx)
		}
		if failure, ok := errors.AsType[*sqlite.Error](err); !ok || failure.Code() != sqlite3.SQLITE_BUSY {
			w.fail("SQLite refuses %q: %v", s.text, err)
			return nil, err
		}
		if waited >= c.busyTimeout {
			return nil, err
		}
		wait := min(waited+ms, 50*ms, c.busyTimeout-waited)
		if err := mono.Sleep(ctx, wait); err != nil {
			return nil, err
		}
		waited += wait
	}
}

func (c *sqlConn) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }

func (c *sqlConn) Begin() (driver.Tx, error) { return nil, errors.ErrUnsupported }

func (c *sqlConn) Close() error { return nil }
