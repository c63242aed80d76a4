package linkbench

import (
	"context"
	"errors"
	"iter"

	"github.com/jackc/pgx/v5"
)

// A row of counts also has the versions of its count and of its list. A list with no such row is empty, at version zero.
const createTables = `
CREATE TABLE nodes (id bigint NOT NULL, version bigint NOT NULL, time bigint NOT NULL, data text NOT NULL);
CREATE TABLE links (id1 bigint NOT NULL, type int NOT NULL, id2 bigint NOT NULL, time bigint NOT NULL, version bigint NOT NULL, data text NOT NULL);
CREATE TABLE counts (id1 bigint NOT NULL, type int NOT NULL, count bigint NOT NULL, count_version bigint NOT NULL, list_version bigint NOT NULL)`

const finishTables = `
INSERT INTO counts SELECT id1, type, count(*), 0, 0 FROM links GROUP BY id1, type ORDER BY id1, type;
ALTER TABLE nodes ADD PRIMARY KEY (id);
ALTER TABLE links ADD PRIMARY KEY (id1, type, id2);
ALTER TABLE counts ADD PRIMARY KEY (id1, type);
CREATE INDEX ON links (id1, type, time DESC)`

// createGraph writes a graph to an empty database.
func createGraph(ctx context.Context, dsn string, g graph) error {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	exec := func(statement string) error {
		_, err := conn.Exec(ctx, statement)
		return err
	}
	copyRows := func(table string, rows iter.Seq[[]any], columns ...string) error {
		next, stop := iter.Pull(rows)
		defer stop()
		_, err := conn.CopyFrom(ctx, pgx.Identifier{table}, columns, pgx.CopyFromFunc(func() ([]any, error) {
			row, _ := next() // nil ends the copy
			return row, nil
		}))
		return err
	}
	return errors.Join(
		exec(createTables),
		copyRows("nodes", g.nodeRows, "id", "version", "time", "data"),
		copyRows("links", g.linkRows, "id1", "type", "id2", "time", "version", "data"),
		exec(finishTables),
		exec("VACUUM (FREEZE, ANALYZE)"), // or each copy's first readers would do this work
	)
}

func (g graph) nodeRows(yield func([]any) bool) {
	for id := range int64(g.nodes) {
		if n := g.node(id + 1); !yield([]any{n.ID, n.Version, n.Time, n.Data}) {
			return
		}
	}
}

func (g graph) linkRows(yield func([]any) bool) {
	for id := range int64(g.nodes) {
		for t, links := range g.links(id + 1) {
			for _, l := range links {
				if !yield([]any{id + 1, t, l.ID2, l.Time, l.Version, l.Data}) {
					return
				}
			}
		}
	}
}
