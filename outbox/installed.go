package outbox

import (
	"context"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/keytext"
)

// An installed is one of the database's own triggers that a Trigger has made. There are two or three to each.
type installed struct {
	name          string
	schema, table string
	enabled       bool   // on every partition too
	version       string // changes whenever it is replaced, enabled or disabled
	definer       string // empty if it runs as the writer
	body          string // empty unless it was asked for, and may be seen
}

// installedQueries list the triggers that feed one outbox. {body} is the expression for a body, or an empty text.
var installedQueries = map[Dialect]struct{ query, body string }{
	// A partition's trigger counts in the version only once it has been altered, so that a new partition clears nothing.
	Postgres: {`SELECT tgname::text, nspname::text, relname::text,
		tgenabled IN ('O', 'A') AND (relkind <> 'p' OR NOT EXISTS (
			SELECT FROM pg_trigger part WHERE part.tgfoid = t.tgfoid AND part.tgparentid <> 0 AND part.tgenabled NOT IN ('O', 'A'))),
		t.oid || '.' || t.xmin || CASE WHEN relkind = 'p' THEN (SELECT COALESCE('.' || sum(part.xmin::text::bigint), '') FROM pg_trigger part
			JOIN pg_depend made ON classid = 'pg_trigger'::regclass AND objid = part.oid AND refobjid = part.tgfoid
			WHERE part.tgfoid = t.tgfoid AND part.tgparentid <> 0 AND NOT part.xmin = made.xmin) ELSE '' END,
		CASE WHEN prosecdef THEN proowner::regrole::text ELSE '' END, {body}
		FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_proc p ON p.oid = tgfoid,
			(SELECT relnamespace::regnamespace::text AS ours FROM pg_class WHERE oid = '{p}_outbox'::regclass) AS outbox
		WHERE starts_with(tgname, '{p}_') AND tgparentid = 0
		AND (strpos(prosrc, 'INTO ' || ours || '.{p}_outbox ') > 0 OR proconfig = ARRAY['search_path=' || ours])`,
		"replace(prosrc, 'INTO ' || ours || '.{p}_outbox ', 'INTO {p}_outbox ')"},
	MySQL: {`SELECT trigger_name, '', event_object_table, TRUE, COALESCE(CONCAT(UNIX_TIMESTAMP(created)), ''), COALESCE(definer, ''), {body}
		FROM information_schema.triggers WHERE trigger_schema = DATABASE() AND event_object_schema = DATABASE() AND trigger_name LIKE '%{p}%'`,
		"COALESCE(action_statement, '')"},
	// A table that was rebuilt has another root page.
	SQLite: {`SELECT t.name, '', t.tbl_name, TRUE, '' || COALESCE((SELECT rootpage FROM sqlite_master WHERE name = t.tbl_name), 0), '', {body}
		FROM sqlite_master t WHERE type = 'trigger' AND name LIKE '{p}%'`,
		"substr(t.sql, instr(t.sql, 'FOR EACH ROW' || char(10) || 'BEGIN') + 13)"},
}

// installedTriggers returns them by the name of their Trigger. The records tell which are expected.
func (d *database) installedTriggers(ctx context.Context, records []record, withBodies bool) (map[string][]installed, error) {
	found, err := d.listTriggers(ctx, withBodies, "")
	if err != nil || d.dialect != MySQL {
		return found, err
	}
	lacking := lists.Filter(records, func(r record) bool { return len(found[r.name]) == 0 })
	if len(lacking) == 0 {
		return found, nil
	}
	// MariaDB lists a database's files, and so passes over a table that an ALTER or a RENAME is just moving.
	// Asked about that table by name, it waits for the statement to end.
	var mariaDB, gone bool
	if err := d.queryRow(ctx, statementTimeout, "SELECT VERSION() LIKE '%MariaDB%'", nil, &mariaDB); err != nil || !mariaDB {
		return found, err
	}
	for _, r := range lacking {
		own, err := d.listTriggers(ctx, withBodies, " AND event_object_table = ?", r.Table)
		if err != nil {
			return nil, err
		}
		if parts := own[r.name]; len(parts) > 0 {
			found[r.name] = parts
		} else {
			gone = true
		}
	}
	if !gone {
		return found, nil
	}
	moved, err := d.listTriggers(ctx, withBodies, "")
	maps.Copy(found, moved)
	return found, err
}

// listTriggers groups them by name. A tool that changes a schema online may add to one.
func (d *database) listTriggers(ctx context.Context, withBodies bool, condition string, args ...any) (map[string][]installed, error) {
	q := installedQueries[d.dialect]
	if !withBodies {
		q.body = "''"
	}
	all, err := queryAll(ctx, d, statementTimeout, func(i *installed) []any {
		return []any{&i.name, &i.schema, &i.table, &i.enabled, &i.version, &i.definer, &i.body}
	}, strings.Replace(q.query, "{body}", q.body, 1)+condition, args...)
	slices.SortFunc(all, func(a, b installed) int { return strings.Compare(a.name, b.name) })
	byName := map[string][]installed{}
	for _, i := range all {
		if name := d.triggerName.FindStringSubmatch(i.name); name != nil {
			byName[name[1]] = append(byName[name[1]], i)
		}
	}
	return byName, err
}

// These read a body of any release, once its quoted names have been replaced by their numbers.
var (
	bodyName      = regexp.MustCompile("\"(?:[^\"]|\"\")+\"|`(?:[^`]|``)+`")
	bodyCache     = regexp.MustCompile(`floor_version, second_delete\)\s+(?:VALUES \(|SELECT )'([\w.-]+)', .*, (\d+)(?:\);|\n)`)
	bodyVersion   = regexp.MustCompile(`CASE WHEN (?:NEW|OLD)\.<(\d+)> BETWEEN \S+ AND \d+ THEN CAST\(\w+\.<\d+>`)
	bodyColumn    = regexp.MustCompile(`(?:NEW|OLD)\.<(\d+)>`)
	bodySeparator = regexp.MustCompile(`(?:decode\('|X')([0-9a-f]+)'`)
)

// parseTrigger finds, from a body, the Trigger that made it. Its table is left for the caller.
func parseTrigger(body string) (t Trigger, ok bool) {
	var names []string
	body = bodyName.ReplaceAllStringFunc(body, func(quoted string) string {
		mark := quoted[:1]
		names = append(names, strings.ReplaceAll(quoted[1:len(quoted)-1], mark+mark, mark))
		return "<" + strconv.Itoa(len(names)-1) + ">"
	})
	ok = true
	name := func(match []string) string {
		i, _ := strconv.Atoi(match[1])
		if i >= len(names) { // the number is part of a comment or a string that someone has added
			ok = false
			return ""
		}
		return names[i]
	}
	enqueue := bodyCache.FindStringSubmatch(body)
	if enqueue == nil {
		return t, false
	}
	delay, _ := strconv.ParseInt(enqueue[2], 10, 64)
	t = Trigger{Cache: enqueue[1], SecondDelete: time.Duration(delay) * time.Millisecond, Separator: keytext.Separator}
	if version := bodyVersion.FindStringSubmatch(body); version != nil {
		t.VersionColumn, body = name(version), bodyVersion.ReplaceAllString(body, "")
	}
	for _, column := range bodyColumn.FindAllStringSubmatch(body, -1) {
		if !slices.Contains(t.KeyColumns, name(column)) {
			t.KeyColumns = append(t.KeyColumns, name(column))
		}
	}
	if separator := bodySeparator.FindStringSubmatch(body); separator != nil {
		text, _ := hex.DecodeString(separator[1])
		t.Separator = string(text)
	}
	t.BinaryUUID = strings.Contains(body, ", 21, 12)")
	t.FoldCase = strings.Contains(strings.ReplaceAll(body, "lower(hex(", ""), "lower(")
	return t, ok
}
