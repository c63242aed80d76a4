// Package keyquery turns the rows of an SQL query into the text that the library gives keys.
//
// A filter that lacks a key hides its row, so any value whose text is in doubt is an error.
package keyquery

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/seawall-go/seawall/internal/admin/connect"
	"github.com/seawall-go/seawall/internal/keytext"
)

// Binary says what a column of bytes holds.
type Binary string

// The choices. With neither, such a column is an error.
const (
	UUID Binary = "uuid" // 16 bytes, whose key is the UUID's usual text
	Raw  Binary = "raw"  // the key itself
)

// A Query lists keys.
type Query struct {
	// DB must come from connect.Database.ReadOnly, and serve nothing else: its sessions become read-only.
	DB   *sql.DB
	Kind connect.Kind
	SQL  string

	Separator string // between the columns of a key
	Binary    Binary
}

// ErrReplica means that the database may lag, and so lack rows that exist.
var ErrReplica = errors.New("the database is a replica or read-only, and a row that it lacks would be reported as not found; point --db at the primary")

// CheckPrimary returns ErrReplica, or nil if the database takes writes.
func (q Query) CheckPrimary(ctx context.Context) error {
	statement := map[connect.Kind]string{connect.Postgres: "SELECT pg_is_in_recovery()", connect.MySQL: "SELECT @@global.read_only NOT IN ('0', 'OFF')"}[q.Kind]
	if statement == "" {
		return nil
	}
	var replica bool
	if err := q.DB.QueryRowContext(ctx, statement).Scan(&replica); err != nil || !replica {
		return err
	}
	return ErrReplica
}

// Each runs the query in a new read-only transaction, and passes on each key until visit returns
// false. A row with a NULL has no key, and is skipped.
func (q Query) Each(ctx context.Context, visit func(key string) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := q.DB.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if q.Kind == connect.MySQL {
		// DDL would commit a read-only transaction, and then run.
		if _, err := conn.ExecContext(ctx, "SET SESSION TRANSACTION READ ONLY"); err != nil {
			return err
		}
	}
	tx, err := conn.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return err
	}
	defer tx.Rollback()
	statement, err := tx.PrepareContext(ctx, q.SQL) // a server prepares only one statement, so no COMMIT can come first
	if err != nil {
		return err
	}
	defer statement.Close()
	rows, err := statement.QueryContext(ctx)
	if err != nil {
		return err
	}
	defer rows.Close()
	defer cancel() // before the rows are closed, or that would read the rest of them
	return q.read(rows, visit)
}

func (q Query) read(rows *sql.Rows, visit func(string) bool) error {
	columns, err := rows.ColumnTypes()
	switch {
	case err != nil:
		return err
	case len(columns) > 1 && q.Separator == "":
		return fmt.Errorf("the query has %d columns; select only the key or, for a key of several columns, give --separator", len(columns))
	}
	values, fields := make([]any, len(columns)), make([]any, len(columns))
	texts, families := make([]string, len(columns)), make([]family, len(columns))
	for i, column := range columns {
		fields[i], families[i] = &values[i], q.familyOf(column.DatabaseTypeName())
	}
nextRow:
	for rows.Next() {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		for i, value := range values {
			if value == nil {
				continue nextRow
			}
			if texts[i], err = q.text(value, families[i]); err != nil {
				return fmt.Errorf("column %q %w", columns[i].Name(), err)
			}
		}
		for _, key := range keytext.Spellings(texts, q.Separator) {
			if !visit(key) {
				break nextRow
			}
		}
	}
	return rows.Err()
}

// A family tells apart the types that a driver returns alike, as text or bytes.
type family int

const (
	textual family = iota
	binary
	decimal
	doubtful
)

var (
	doubtfulType = regexp.MustCompile(`DATE|TIME|INTERVAL|JSON|BIT$|MONEY|GEOMETRY|^_`)
	integer      = regexp.MustCompile(`^-?\d+$`)
	errDoubtful  = errors.New("is not an integer, a string or a UUID; cast it in the query to the text that the application gives its keys")
)

func (q Query) familyOf(typeName string) family {
	switch {
	case q.Kind == connect.SQLite: // its values have types, and its columns need not
		return textual
	case strings.Contains(typeName, "BINARY"), strings.Contains(typeName, "BLOB"), typeName == "BYTEA":
		return binary
	case strings.Contains(typeName, "DECIMAL"), typeName == "NUMERIC":
		return decimal
	case doubtfulType.MatchString(typeName):
		return doubtful
	}
	return textual
}

func (q Query) text(value any, f family) (string, error) {
	var text string
	switch value := value.(type) {
	case int64:
		return strconv.FormatInt(value, 10), nil
	case uint64:
		return strconv.FormatUint(value, 10), nil
	case string:
		text = value
	case []byte:
		if f == binary || q.Kind == connect.SQLite {
			return q.binaryText(value)
		}
		text = string(value)
	default:
		return "", errDoubtful
	}
	if f == doubtful || f == decimal && !integer.MatchString(text) {
		return "", errDoubtful
	}
	return text, nil
}

func (q Query) binaryText(value []byte) (string, error) {
	switch q.Binary {
	case Raw:
		return string(value), nil
	case UUID:
		id, err := uuid.FromBytes(value)
		if err != nil {
			return "", fmt.Errorf("has a value of %d bytes, which is no UUID", len(value))
		}
		return id.String(), nil
	}
	return "", errors.New("holds bytes; say what they are with --binary uuid or --binary raw")
}
