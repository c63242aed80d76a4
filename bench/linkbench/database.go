package linkbench

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// Each read and each write is one statement, which pgx prepares once for each connection.
const (
	selectNode  = "SELECT version, time, data FROM nodes WHERE id = $1"
	selectCount = "SELECT count_version, count FROM counts WHERE id1 = $1 AND type = $2"
	selectLinks = "SELECT 0::bigint, id2, time, version, data FROM links WHERE id1 = $1 AND type = $2 AND id2 IN ($3, $4)"

	insertNodeRow = "INSERT INTO nodes VALUES ($1, 1, $2, $3) RETURNING version"
	updateNodeRow = "UPDATE nodes SET version = version + 1, time = $2, data = $3 WHERE id = $1 RETURNING version"
	deleteNodeRow = "DELETE FROM nodes WHERE id = $1 RETURNING version + 1"

	// Both return the list's new version, and the count's if that has changed.
	putLinkRow = `WITH put AS (
	INSERT INTO links AS l VALUES ($1, $2, $3, $4, 0, $5)
	ON CONFLICT (id1, type, id2) DO UPDATE SET time = excluded.time, data = excluded.data, version = l.version + 1
	RETURNING (version = 0)::int AS added)
INSERT INTO counts AS c SELECT $1, $2, added, added, 1 FROM put
ON CONFLICT (id1, type) DO UPDATE
SET count = c.count + excluded.count, count_version = c.count_version + excluded.count_version, list_version = c.list_version + 1
RETURNING list_version, count_version * (SELECT added FROM put)`
	deleteLinkRow = `WITH deleted AS (DELETE FROM links WHERE id1 = $1 AND type = $2 AND id2 = $3 RETURNING 1)
UPDATE counts SET count = count - 1, count_version = count_version + 1, list_version = list_version + 1
WHERE id1 = $1 AND type = $2 AND EXISTS (SELECT FROM deleted)
RETURNING list_version, count_version`
)

// selectList reads the version and the links in one snapshot. A list that has been emptied is one row of nulls.
var selectList = `SELECT list_version, id2, time, version, data FROM counts LEFT JOIN (
	SELECT id2, time, version, data FROM links WHERE id1 = $1 AND type = $2 ORDER BY time DESC LIMIT ` + strconv.Itoa(listLimit) + `
) AS newest ON true WHERE id1 = $1 AND type = $2 ORDER BY time DESC`

// A database is one instance's pool of connections.
type database struct {
	*sql.DB
	// statements counts all that are sent, a library's own and BEGIN and COMMIT included. reads counts those for the graph's values.
	statements, reads atomic.Int64
}

func openDatabase(config *pgx.ConnConfig, connections int) *database {
	d := new(database)
	config.Tracer = d
	// Connections rest while other contenders run, and would each be pinged at the start of a round.
	d.DB = stdlib.OpenDB(*config, stdlib.OptionShouldPing(func(context.Context, stdlib.ShouldPingParams) bool { return false }))
	d.SetMaxOpenConns(connections)
	d.SetMaxIdleConns(connections)
	return d
}

func (d *database) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	d.statements.Add(1)
	return ctx
}

func (d *database) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (d *database) node(ctx context.Context, k key) (node, error) {
	d.reads.Add(1)
	n := node{label: label{ID: k.ID}}
	err := d.QueryRowContext(ctx, selectNode, k.ID).Scan(&n.Version, &n.Time, &n.Data)
	return n, err
}

func (d *database) count(ctx context.Context, k key) (linkCount, error) {
	d.reads.Add(1)
	c := linkCount{label: label{ID: k.ID, Type: k.Type}}
	err := d.QueryRowContext(ctx, selectCount, k.ID, k.Type).Scan(&c.Version, &c.Count)
	return c, ignoreNoRows(err)
}

func (d *database) list(ctx context.Context, k key) (linkList, error) {
	return d.queryLinks(ctx, k, selectList, k.ID, k.Type)
}

func (d *database) givenLinks(ctx context.Context, k key, ids []int64) ([]link, error) {
	list, err := d.queryLinks(ctx, k, selectLinks, k.ID, k.Type, ids[0], ids[1])
	return list.Links, err
}

func (d *database) queryLinks(ctx context.Context, k key, query string, args ...any) (linkList, error) {
	d.reads.Add(1)
	list := linkList{label: label{ID: k.ID, Type: k.Type}}
	rows, err := d.QueryContext(ctx, query, args...)
	if err != nil {
		return list, err
	}
	defer rows.Close()
	var id2, time, version sql.NullInt64
	var data sql.NullString
	for rows.Next() {
		if err := rows.Scan(&list.Version, &id2, &time, &version, &data); err != nil {
			return list, err
		}
		if id2.Valid {
			list.Links = append(list.Links, link{id2.Int64, time.Int64, version.Int64, data.String})
		}
	}
	return list, rows.Err()
}

// A querier is a pool or a transaction.
type querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// A change has the versions that a write gave to a key's items, and zero for those that it left alone.
type change struct {
	key
	versions [families]int64
}

func (c change) items() (changed []item) {
	for f, version := range c.versions {
		if version != 0 {
			changed = append(changed, item{family(f), c.key})
		}
	}
	return changed
}

// apply runs a write's statement. One that finds no row changes nothing.
func (op *operation) apply(ctx context.Context, q querier) (change, error) {
	c := change{key: op.key}
	node, list, count := &c.versions[nodeFamily], &c.versions[listFamily], &c.versions[countFamily]
	var err error
	switch op.kind {
	case addLink, updateLink:
		err = q.QueryRowContext(ctx, putLinkRow, op.ID, op.Type, op.ids[0], op.time, op.data).Scan(list, count)
	case deleteLink:
		err = q.QueryRowContext(ctx, deleteLinkRow, op.ID, op.Type, op.ids[0]).Scan(list, count)
	case addNode:
		err = q.QueryRowContext(ctx, insertNodeRow, op.ID, op.time, op.data).Scan(node)
	case updateNode:
		err = q.QueryRowContext(ctx, updateNodeRow, op.ID, op.time, op.data).Scan(node)
	case deleteNode:
		err = q.QueryRowContext(ctx, deleteNodeRow, op.ID).Scan(node)
	}
	return c, ignoreNoRows(err)
}

func ignoreNoRows(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	return err
}
