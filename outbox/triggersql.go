package outbox

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/keytext"
)

// triggerSQL writes a Trigger's statements. They hold users' names, so none goes through tables.sql.
type triggerSQL struct {
	Trigger
	*tables
	name string
}

var triggerEvents = []string{"insert", "update", "delete"}

func (s triggerSQL) quote(name string) string {
	mark := `"`
	if s.dialect == MySQL {
		mark = "`"
	}
	return mark + strings.ReplaceAll(name, mark, mark+mark) + mark
}

func (s triggerSQL) table() string {
	if s.Schema != "" {
		return s.quote(s.Schema) + "." + s.quote(s.Table)
	}
	return s.quote(s.Table)
}

// floor is a row's version plus a step. One that would not fit is left out, not to fail the write.
func (s triggerSQL) floor(row string, step int64) string {
	if s.VersionColumn == "" {
		return "NULL"
	}
	integer := map[Dialect]string{Postgres: "bigint", MySQL: "SIGNED", SQLite: "INTEGER"}[s.dialect]
	return fmt.Sprintf("CASE WHEN %[1]s BETWEEN %[2]d AND %[3]d THEN CAST(%[1]s AS %[4]s) + %[5]d END",
		row+"."+s.quote(s.VersionColumn), int64(math.MinInt64), math.MaxInt64-step, integer, step)
}

// enqueue is a statement that records a key, if it can be cached and meets a further condition.
func (s triggerSQL) enqueue(key, floor, condition string) string {
	insert := "INSERT INTO " + s.outbox() + " (cache_name, cache_key, floor_version, second_delete)"
	values := fmt.Sprintf("'%s', %s, %s, %d", s.Cache, key, floor, millis(s.SecondDelete))
	condition = fmt.Sprintf("length(%s) <= %d%s", key, keytext.MaxKey, condition)
	if s.dialect == SQLite {
		return fmt.Sprintf("  %s\n  SELECT %s\n  WHERE %s;\n", insert, values, condition)
	}
	return fmt.Sprintf("  IF %s THEN\n    %s\n    VALUES (%s);\n  END IF;\n", condition, insert, values)
}

// enqueueAll is the statements for one event, given the expression for a row's key.
func (s triggerSQL) enqueueAll(event string, key func(row string, how spelling) string) (statements string) {
	spellings := s.spellings()
	for i, how := range spellings {
		oldKey, newKey := key("OLD", how), key("NEW", how)
		oldFloor, newFloor := s.floor("OLD", 1), s.floor("NEW", 0)
		var ifOld, ifNew string
		if i > 0 {
			ifOld, ifNew = " AND "+oldKey+" <> "+key("OLD", spellings[i-1]), " AND "+newKey+" <> "+key("NEW", spellings[i-1])
		}
		if how.form == instant { // for a DATETIME it is some other row's key
			oldFloor, newFloor = "NULL", "NULL"
		}
		if event == "update" {
			ifOld += fmt.Sprintf(" AND (%[1]s IS NULL OR %[1]s <> %[2]s)", newKey, oldKey)
		}
		if event != "insert" {
			statements += s.enqueue(oldKey, oldFloor, ifOld)
		}
		if event != "delete" {
			statements += s.enqueue(newKey, newFloor, ifNew)
		}
	}
	return statements
}

// enqueueClear is for a write whose keys can't be told.
func (s triggerSQL) enqueueClear() string {
	return fmt.Sprintf("INSERT INTO %s (cache_name, cache_key, whole_cache, second_delete) VALUES ('%s', '', 1, %d);", s.outbox(), s.Cache, millis(s.SecondDelete))
}

// schemaMark stands for the outbox's schema on PostgreSQL. No name can hold it.
const schemaMark = "\x00"

func (s triggerSQL) outbox() string {
	if s.dialect == Postgres {
		return schemaMark + s.prefix + "_outbox"
	}
	return s.prefix + "_outbox"
}

func variable(row string, how spelling) string { return strings.ToLower(row) + "_" + how.name }

// body is what an event's trigger runs. On PostgreSQL one serves every event.
func (s triggerSQL) body(event string) string {
	switch s.dialect {
	case Postgres:
		return s.postgresBody()
	case MySQL:
		return s.mysqlBody(event)
	default:
		return "BEGIN\n" + s.enqueueAll(event, s.key) + "END"
	}
}

func (s triggerSQL) mysqlBody(event string) string {
	var declare, assign string
	for _, row := range map[string][]string{"insert": {"NEW"}, "update": {"OLD", "NEW"}, "delete": {"OLD"}}[event] {
		var ifTime string
		for _, how := range s.spellings() {
			declare += "  DECLARE " + variable(row, how) + " LONGBLOB;\n"
			if set := "  SET " + variable(row, how) + " = " + s.key(row, how) + ";\n"; how.form == cast {
				assign += set
			} else {
				ifTime += "  " + set
			}
		}
		if ifTime != "" {
			assign += "  IF " + strings.Join(lists.Map(s.columns(row), isTime), " OR ") + " THEN\n" + ifTime + "  END IF;\n"
		}
	}
	// A column that has been renamed or dropped, or a date that is not valid, must not fail the write.
	return "BEGIN\n" + declare + "  DECLARE EXIT HANDLER FOR 1054, 1292\n    " + s.enqueueClear() + "\n" + assign + s.enqueueAll(event, variable) + "END"
}

// postgresBody relies on OLD being NULL in an insert, and NEW in a delete. After a column has changed its type, a session's
// saved plan fails, and the keys are made without one. After it has been renamed or dropped, the cache is cleared.
func (s triggerSQL) postgresBody() string {
	var names, values []string
	var declare, assign string
	let := func(name, kind, value string) {
		names, values = append(names, name), append(values, value)
		declare, assign = declare+"  "+name+" "+kind+";\n", assign+"    "+name+" := "+value+";\n"
	}
	for _, how := range s.spellings() {
		let(variable("OLD", how), "bytea", s.key("OLD", how))
		let(variable("NEW", how), "bytea", s.key("NEW", how))
	}
	enqueue := s.enqueueAll("update", variable)
	if s.VersionColumn != "" {
		let("old_floor", "bigint", s.floor("OLD", 1))
		let("new_floor", "bigint", s.floor("NEW", 0))
		enqueue = strings.NewReplacer(s.floor("OLD", 1), "old_floor", s.floor("NEW", 0), "new_floor").Replace(enqueue)
	}
	unplanned := "SELECT " + strings.Join(values, ",\n    ") + "\n    FROM (SELECT ($1).* OFFSET 0) AS old, (SELECT ($2).* OFFSET 0) AS new"
	return fmt.Sprintf(`DECLARE
%[1]sBEGIN
  IF TG_OP = 'TRUNCATE' THEN
    %[2]s
    RETURN NULL;
  END IF;
  BEGIN
%[3]s  EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    BEGIN
      EXECUTE %[4]s INTO %[5]s USING OLD, NEW;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
      %[2]s
    END;
  END;
%[6]s  RETURN NULL;
END`, declare, s.enqueueClear(), assign, dollarQuote("keys", unplanned), strings.Join(names, ", "), enqueue)
}

func dollarQuote(tag, text string) string {
	for strings.Contains(text, "$"+tag) {
		tag += "x"
	}
	return "$" + tag + "$" + text + "$" + tag + "$"
}

const unlockTables = "UNLOCK TABLES"

func (s triggerSQL) lockTable() string { return "LOCK TABLES " + s.table() + " WRITE" }

func (s triggerSQL) create() []string {
	// A wrong name or type, or a missing right, would otherwise show only later, by failing every write to the table.
	spellings := s.spellings()
	check := []string{
		fmt.Sprintf("SELECT %s AS cache_key, %s AS floor_version\nFROM %s AS t WHERE 1 = 0", s.key("t", spellings[len(spellings)-1]), s.floor("t", 1), s.table()),
		fmt.Sprintf("INSERT INTO %s_outbox (cache_name, cache_key) SELECT '', '' FROM (SELECT 1) AS one WHERE 1 = 0", s.prefix),
	}
	if s.dialect == Postgres {
		return append(check, s.createOnPostgres()...)
	}
	statements := s.drop()
	for _, event := range triggerEvents {
		statements = append(statements, s.createOne(event, event, s.body(event)))
	}
	if s.dialect == MySQL {
		// DDL can't be rolled back there, so an empty trigger shows first that this user may create one.
		dropTrial := "DROP TRIGGER IF EXISTS " + s.name + "_trial"
		statements = slices.Concat([]string{s.lockTable(), dropTrial, s.createOne("trial", "insert", "BEGIN END"), dropTrial},
			statements, []string{unlockTables})
	}
	return append(check, statements...)
}

func (s triggerSQL) createOne(suffix, event, body string) string {
	var definer string
	if s.Definer != "" {
		definer = "DEFINER = " + s.account(s.Definer) + " "
	}
	return fmt.Sprintf("CREATE %sTRIGGER %s_%s AFTER %s ON %s FOR EACH ROW\n%s", definer, s.name, suffix, strings.ToUpper(event), s.table(), body)
}

// account quotes MySQL's user@host.
func (s triggerSQL) account(name string) string {
	at := strings.LastIndex(name, "@")
	return s.quote(name[:at]) + "@" + s.quote(name[at+1:])
}

// createOnPostgres has the function run with its owner's rights, so that a writer needs none on the outbox. For that to be
// safe, it trusts no schema but the system's, and only the table's owner may attach it, as a new partition needs.
func (s triggerSQL) createOnPostgres() []string {
	function := fmt.Sprintf("CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql\n"+
		"SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS %s", s.name, dollarQuote("body", s.body("")))
	function = strings.NewReplacer("%", "%%", schemaMark, "%1$s.").Replace(function)
	return []string{
		"DO " + dollarQuote("do", fmt.Sprintf(" BEGIN EXECUTE format(%s,\n  (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = '%s_outbox'::regclass)); END ",
			dollarQuote("function", function), s.prefix)),
		// A function that is replaced keeps its owner, who may never have needed a right on the outbox.
		fmt.Sprintf("DO $$ BEGIN IF NOT (SELECT has_table_privilege(proowner, c.oid, 'insert') AND has_schema_privilege(proowner, relnamespace, 'usage')\n"+
			"  FROM pg_proc p, pg_class c WHERE p.oid = '%[1]s()'::regprocedure AND c.oid = '%[2]s_outbox'::regclass)\n"+
			"  THEN ALTER FUNCTION %[1]s() OWNER TO CURRENT_USER; END IF; END $$", s.name, s.prefix),
		fmt.Sprintf("REVOKE ALL ON FUNCTION %s() FROM PUBLIC", s.name),
		fmt.Sprintf("CREATE OR REPLACE TRIGGER %[1]s_row AFTER INSERT OR UPDATE OR DELETE ON %[2]s\nFOR EACH ROW EXECUTE FUNCTION %[1]s()", s.name, s.table()),
		fmt.Sprintf("CREATE OR REPLACE TRIGGER %[1]s_truncate AFTER TRUNCATE ON %[2]s\nFOR EACH STATEMENT EXECUTE FUNCTION %[1]s()", s.name, s.table()),
		fmt.Sprintf("DO $$ BEGIN EXECUTE 'GRANT EXECUTE ON FUNCTION %[1]s() TO ' || (SELECT string_agg(relowner::regrole::text, ', ')\n"+
			"  FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid WHERE tgfoid = '%[1]s()'::regprocedure); END $$", s.name),
	}
}

func (s triggerSQL) drop() []string {
	if s.dialect == Postgres {
		return []string{"DROP FUNCTION IF EXISTS " + s.name + "() CASCADE"}
	}
	return lists.Map(triggerEvents, func(event string) string { return "DROP TRIGGER IF EXISTS " + s.name + "_" + event })
}
