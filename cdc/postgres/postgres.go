// Package postgres reads the change log of PostgreSQL 14 or later, by logical replication.
//
// A consumer creates a replication slot, and the server keeps its log for as long as that slot exists,
// even if the disk fills. Set max_slot_wal_keep_size, and call cdc.Consumer.Retire when CDC is no
// longer wanted.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/seawall-go/seawall/cdc"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/relay/changelog"
)

// NewLog returns the log of a database. cfg comes from pgx.ParseConfig, and must lead straight to the
// primary, not through a pooler. NewLog does no I/O.
func NewLog(cfg *pgx.ConnConfig) (cdc.Log, error) {
	if cfg == nil || cfg.DialFunc == nil {
		return nil, errors.New("postgres: the configuration must come from pgx.ParseConfig")
	}
	cfg = cfg.Copy()
	// The consumer's own commits must not wait for a standby.
	cfg.RuntimeParams["synchronous_commit"] = "local"
	cfg.RuntimeParams["client_encoding"] = "UTF8"
	cfg.RuntimeParams["application_name"] = cmp.Or(cfg.RuntimeParams["application_name"], "seawall_cdc")
	return changelog.Seal(driver{cfg}), nil
}

type driver struct{ cfg *pgx.ConnConfig }

type session struct {
	changelog.Database
	cfg *pgx.ConnConfig
	// name is that of the table and of the publication. Slots are named across the whole server.
	name, slot, place string
	version           int
	tables            []changelog.Table
	quoted            []string // the tables' names

	// Set by Prepare.
	epoch, shapes string
	members       []member

	mu        sync.Mutex // held to write to the stream
	stream    *pgconn.PgConn
	confirmed pglogrepl.LSN
}

func (d driver) Open(ctx context.Context, name string, tables []changelog.Table) (changelog.Session, error) {
	s := &session{cfg: d.cfg, name: name, tables: tables, quoted: []string{}}
	for _, t := range tables {
		s.quoted = append(s.quoted, pgx.Identifier(slices.DeleteFunc([]string{t.Schema, t.Name}, func(s string) bool { return s == "" })).Sanitize())
	}
	s.Pool = stdlib.OpenDB(*d.cfg)
	s.Pool.SetMaxIdleConns(3)
	var system, database string
	err := s.Get(ctx, "SELECT system_identifier::text, d.oid::text, current_setting('server_version_num')::int "+
		"FROM pg_control_system(), pg_database d WHERE datname = current_database()", nil, &system, &database, &s.version)
	if err != nil {
		s.Close()
		return nil, err
	}
	s.slot, s.place = name+"_"+database, system+"/"+database
	return s, nil
}

func (s *session) Close() {
	if s.stream != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		s.stream.Close(ctx)
	}
	s.Database.Close()
}

func (s *session) Lock(ctx context.Context) (bool, error) {
	key := fnv.New64a()
	key.Write([]byte(s.name))
	return s.TryLock(ctx, fmt.Sprintf("SET idle_session_timeout = %d", changelog.LockTimeout.Milliseconds()),
		"SELECT pg_try_advisory_lock($1)", int64(key.Sum64()))
}

func (s *session) Ping(ctx context.Context) error {
	return errors.Join(s.ExecLocked(ctx, "SELECT 1"), s.sendStatus(ctx))
}

func (s *session) Place() (server, place string) { return s.place, s.place }

func (s *session) Load(ctx context.Context) (saved string, err error) {
	err = s.Get(ctx, "SELECT COALESCE(MAX(state), '') FROM "+s.name, nil, &saved)
	if hasCode(err, undefinedTable) {
		err = nil
	}
	return saved, needsRights(err, "GRANT SELECT, INSERT, UPDATE ON "+s.name+" TO "+s.user())
}

// Save confirms a position only after the table has it, so a slot that is ahead of the table was
// moved by someone else.
func (s *session) Save(ctx context.Context, state string, at changelog.Position) error {
	err := s.ExecLocked(ctx, "INSERT INTO "+s.name+" VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET state = $1", state)
	if err != nil {
		return needsRights(err, "GRANT SELECT, INSERT, UPDATE ON "+s.name+" TO "+s.user())
	}
	s.mu.Lock()
	s.confirmed = pglogrepl.LSN(at.Offset)
	s.mu.Unlock()
	return s.sendStatus(ctx)
}

func (s *session) End(ctx context.Context) (uint64, error) {
	rows, err := s.TextsLocked(ctx, "SELECT ("+shapesQuery+"), lsn::text, pg_current_wal_flush_lsn() < lsn FROM pg_current_wal_insert_lsn() AS lsn",
		s.quoted, s.name)
	if err != nil {
		return 0, err
	}
	if rows[0][0] != s.shapes {
		return 0, changelog.ErrReshaped
	}
	inserted, err := pglogrepl.ParseLSN(rows[0][1])
	if err != nil {
		return 0, err
	}
	// An asynchronous commit is visible before it is flushed, and only what is flushed is sent. An open
	// transaction's records may stay unflushed for many seconds, so a commit of ours pushes them out.
	if unflushed := rows[0][2] == "true"; unflushed {
		if err := s.ExecLocked(ctx, "SELECT pg_logical_emit_message(true, 'seawall', '')"); err != nil {
			return 0, err
		}
	}
	return uint64(inserted), s.sendStatus(ctx)
}

func (s *session) Visible(ctx context.Context) (func(uint64) bool, error) {
	var snapshot string // xmin:xmax:running,running
	if err := s.Get(ctx, "SELECT pg_current_snapshot()::text", nil, &snapshot); err != nil {
		return nil, err
	}
	// The stream has only the low 32 bits of an id.
	var ids []uint32
	for _, field := range strings.FieldsFunc(snapshot, func(r rune) bool { return r == ':' || r == ',' }) {
		id, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("postgres: reading a snapshot: %w", err)
		}
		ids = append(ids, uint32(id))
	}
	next, running := ids[1], ids[2:]
	return func(tx uint64) bool { return int32(uint32(tx)-next) < 0 && !slices.Contains(running, uint32(tx)) }, nil
}

// Settle waits for the transactions that are writing to the tables now. One keeps its locks until it
// is visible.
func (s *session) Settle(ctx context.Context) error {
	oids := lists.Map(s.members, func(m member) uint32 { return m.OID })
	var awaited []string
	for first := true; ; first = false {
		rows, err := s.Texts(ctx, `SELECT DISTINCT virtualtransaction FROM pg_locks
			WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND relation = ANY($1)
			AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')`, oids)
		if err != nil {
			return err
		}
		writers := slices.Concat(rows...)
		if awaited = slices.DeleteFunc(writers, func(w string) bool { return !first && !slices.Contains(awaited, w) }); len(awaited) == 0 {
			return nil
		}
		if err := mono.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

func (s *session) Remove(ctx context.Context) error {
	if err := s.dropSlot(ctx); err != nil {
		return err
	}
	err := errors.Join(s.Exec(ctx, "DROP PUBLICATION IF EXISTS "+s.name), s.Exec(ctx, "DROP TABLE IF EXISTS "+s.name))
	if hasCode(err, insufficientPrivilege) {
		return fmt.Errorf("cdc: the slot is dropped; to finish, retire again as the owner of the publication and the table: %w", err)
	}
	return err
}

func (s *session) user() string { return pgx.Identifier{s.cfg.User}.Sanitize() }

// The server's error codes.
const (
	insufficientPrivilege = "42501"
	undefinedTable        = "42P01"
	objectInUse           = "55006"
)

func hasCode(err error, code string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == code
}

// needsRights turns the server's refusal into an error of set-up.
func needsRights(err error, fix string) error {
	if hasCode(err, insufficientPrivilege) {
		return changelog.Findings{{Problem: err.Error(), Fix: fix}}.Err()
	}
	return err
}
