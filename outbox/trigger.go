package outbox

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/base/valid"
	"github.com/seawall-go/seawall/internal/keytext"
)

// A Trigger makes the database itself enqueue an invalidation for each row of a table that is
// inserted, updated or deleted, whoever writes it. If an update changes the key, both keys are
// invalidated. On PostgreSQL, TRUNCATE clears the cache.
//
// The relay watches it, and holds back the cache's watermark while it is gone, disabled or on another table.
//
// Names are quoted, so give them as the catalogue has them. Table is required, with Cache and KeyColumns or
// with Tag. Those and Schema identify the trigger, so a table can have several.
type Trigger struct {
	// Schema is the table's schema, on PostgreSQL only. Default: found by the search path.
	Schema string
	Table  string

	// Cache is the cache's name.
	Cache string
	// Tag, in place of Cache, is the name of a seawall.Tag, whose key is the KeyColumns' texts. With no
	// KeyColumns, every write invalidates the one tag that has no key.
	Tag string

	// KeyColumns hold the key: integers, strings, bytes, UUIDs, dates or timestamps. A row whose key is NULL or longer
	// than 1 KiB can't be cached, and is skipped.
	KeyColumns []string
	// Separator goes between the columns' texts. Default: ":", which also suits a cache whose key is a
	// struct with a field for each column, in this order.
	Separator string
	// FoldCase puts the key in lower case, by the database's lower(). The cache's KeyText must do the same.
	FoldCase bool
	// BinaryUUID says that each key column holds a UUID as 16 bytes, and that the key is its usual text.
	BinaryUUID bool

	// VersionColumn is an integer column that every write raises. It becomes the floor; for a key that
	// is gone, plus one. Default: no floor.
	VersionColumn string
	// SecondDelete repeats each invalidation after this delay. At most 1 hour. Default: no second delete.
	SecondDelete time.Duration

	// Definer is the account that it runs as, on MySQL only, as in "app@%". If that account is dropped, the table's
	// writes fail. Default: the one that installs it.
	Definer string
}

func (t Trigger) check(d Dialect) error {
	if err := (seawall.Ref{Cache: cmp.Or(t.Cache, t.Tag), SecondDelete: t.SecondDelete}).Validate(); err != nil {
		return fmt.Errorf("outbox: the Trigger is invalid: %w", err)
	}
	if err := valid.Table(t.Cache, t.Tag, t.Schema, t.Table, t.VersionColumn, t.KeyColumns); err != nil {
		return fmt.Errorf("outbox: Trigger.%w", err)
	}
	return cmp.Or(
		valid.Require(t.Schema == "" || d == Postgres, "outbox: Trigger.Schema is for PostgreSQL; elsewhere the table must be in the outbox's database"),
		valid.Require(t.Definer == "" || d == MySQL, "outbox: Trigger.Definer is for MySQL; on PostgreSQL a trigger runs as the role that first installed it"),
		valid.Require(t.Definer == "" || strings.Contains(t.Definer, "@") && !strings.ContainsAny(t.Definer, "\x00'"), "outbox: Trigger.Definer must be user@host, without quotes"),
	)
}

// TriggerDDL returns the SQL that installs a trigger, which a relay then finds and watches. Of cfg it reads only Dialect
// and TablePrefix. It lacks InstallTrigger's checks, which Check makes afterwards.
//
// On MySQL the relay's user needs the TRIGGER right on the table. Without it, the trigger is not watched and its cache is not cleared.
func TriggerDDL(cfg Config, t Trigger) (DDL, error) {
	s, err := newTriggerSQL(cfg, t)
	if err != nil {
		return DDL{}, err
	}
	return DDL{Statements: s.create(), dialect: cfg.Dialect}, nil
}

// DropTriggerDDL returns the SQL that removes a trigger and ends its watch. Of cfg it reads only Dialect and TablePrefix.
func DropTriggerDDL(cfg Config, t Trigger) (DDL, error) {
	s, err := newTriggerSQL(cfg, t)
	if err != nil {
		return DDL{}, err
	}
	schema, err := SchemaDDL(cfg)
	createRecords := s.ddlOf("triggers", schema).Statements[0] // an earlier release's tables lack it
	return DDL{Statements: append(s.drop(), createRecords, fmt.Sprintf("DELETE FROM %s_triggers WHERE name = '%s'", s.prefix, s.name)), dialect: cfg.Dialect}, err
}

func newTriggerSQL(cfg Config, t Trigger) (triggerSQL, error) {
	tables, err := cfg.tables()
	if err == nil {
		err = t.check(cfg.Dialect)
	}
	if err != nil {
		return triggerSQL{}, err
	}
	t.Cache, t.Tag, t.Separator = cmp.Or(t.Cache, t.Tag), "", cmp.Or(t.Separator, keytext.Separator)
	return triggerSQL{Trigger: t, tables: tables, name: tables.nameOf(t)}, nil
}

// nameOf returns the name that a Trigger's triggers start with. It is a stored format.
func (t *tables) nameOf(trigger Trigger) string {
	sum := sha256.Sum256([]byte(strings.Join(append([]string{trigger.Schema, trigger.Table, trigger.Cache}, trigger.KeyColumns...), "\x00")))
	return fmt.Sprintf("%s_%x", t.prefix, sum[:8])
}
