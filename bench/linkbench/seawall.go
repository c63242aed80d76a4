package linkbench

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/outbox"
	"github.com/seawall-go/seawall/redisstore"
)

// warnings shows what could explain a figure, such as a Redis that Seawall took for dead.
var warnings = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

type seawallOptions struct{ outbox, local, strict bool }

// A seawallInstance is three caches on one store and one budget.
type seawallInstance struct {
	seawallOptions
	store   *redisstore.Store
	origin  *seawall.Origin
	box     *outbox.Outbox
	nodes   *seawall.Cache[int64, node]
	lists   *seawall.Cache[key, linkList]
	counts  *seawall.Cache[key, linkCount]
	closers []func()
}

func (o seawallOptions) open(s setup) (*cache, error) {
	in := &seawallInstance{seawallOptions: o}
	if err := in.start(s); err != nil {
		in.close()
		return nil, err
	}
	c := &cache{
		node:  func(ctx context.Context, k key) (node, bool, error) { return answer(in.nodes.Lookup(ctx, k.ID)) },
		list:  func(ctx context.Context, k key) (linkList, bool, error) { return answer(in.lists.Lookup(ctx, k)) },
		count: func(ctx context.Context, k key) (linkCount, bool, error) { return answer(in.counts.Lookup(ctx, k)) },
		write: in.writeThroughOutbox,
		close: in.close,
	}
	if o.outbox {
		c.drain = in.drainOutbox
		return c, nil
	}
	return c.invalidatingAfterCommit(s.db, func(ctx context.Context, changed change) error {
		return seawall.Invalidate(ctx, in.store, in.refs(changed)...)
	}), nil
}

func (in *seawallInstance) start(s setup) (err error) {
	client := redis.NewClient(&redis.Options{Addr: s.redisAddr})
	in.closers = append(in.closers, func() { client.Close() })
	if in.store, err = redisstore.New(client, redisstore.Config{Prefix: prefix, Timeout: s.timeout, Logger: warnings}); err != nil {
		return err
	}
	in.closers = append(in.closers, func() { in.store.Close() })
	if in.origin, err = seawall.NewOrigin(seawall.OriginConfig{MaxConcurrent: s.dbPool, Logger: warnings}); err != nil {
		return err
	}
	if in.outbox {
		if err := in.startOutbox(s.db); err != nil {
			return err
		}
	}
	tag := func(k key) []seawall.Ref { return []seawall.Ref{membersTag(k)} }
	if in.strict {
		tag = nil
	}
	var errs [families]error
	in.nodes, errs[nodeFamily] = newCache(in, nodeFamily, nil, func(ctx context.Context, id int64) (node, error) {
		return s.source.node(ctx, key{ID: id})
	})
	in.lists, errs[listFamily] = newCache(in, listFamily, tag, s.source.list)
	in.counts, errs[countFamily] = newCache(in, countFamily, tag, s.source.count)
	return errors.Join(errs[:]...)
}

func (in *seawallInstance) startOutbox(db *database) (err error) {
	if in.box, err = outbox.New(db.DB, outbox.Config{Dialect: outbox.Postgres, Store: in.store, Logger: warnings}); err != nil {
		return err
	}
	if err := in.box.Migrate(context.Background()); err != nil {
		return err
	}
	in.closers = append(in.closers, async.Start(context.Background(), func(ctx context.Context) {
		_ = in.box.Run(ctx) // it logs its error
	}))
	return nil
}

func (in *seawallInstance) drainOutbox(ctx context.Context) error {
	for {
		if status, err := in.box.Status(ctx); err != nil || status.Backlog == 0 {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func newCache[K comparable, V any](
	in *seawallInstance, f family, dependsOn func(K) []seawall.Ref, load func(context.Context, K) (V, error),
) (*seawall.Cache[K, V], error) {
	cfg := seawall.Config[K, V]{
		Name: familyNames[f], TTL: ttl, NotFoundTTL: ttl, Store: in.store, Origin: in.origin, Logger: warnings,
		Load: load, DependsOn: dependsOn,
	}
	if in.local {
		cfg.Local = &seawall.LocalConfig{Size: localSize, TTL: ttl}
	}
	if in.strict {
		cfg.Strict = in.box
	}
	c, err := seawall.New(cfg)
	if err == nil {
		in.closers = append(in.closers, func() { c.Close() })
	}
	return c, err
}

func (in *seawallInstance) close() {
	for _, closer := range slices.Backward(in.closers) {
		closer()
	}
}

func answer[V any](result seawall.Result[V], err error) (_ V, local bool, _ error) {
	if errors.Is(err, seawall.ErrNotFound) {
		err = sql.ErrNoRows
	}
	return result.Value, result.Source == seawall.FromLocal, err
}

// membersTag stands for which links a list has.
func membersTag(k key) seawall.Ref {
	return seawall.Tag("links", strconv.FormatInt(k.ID, 10), strconv.Itoa(k.Type))
}

// refs ends the same values as a peer's DEL. An update of a link leaves the count as it was, so it names the list and not the tag.
func (in *seawallInstance) refs(c change) []seawall.Ref {
	switch {
	case c.versions[nodeFamily] != 0:
		return []seawall.Ref{in.nodes.Ref(c.ID)}
	case c.versions[countFamily] != 0 && in.strict:
		return []seawall.Ref{in.lists.Ref(c.key), in.counts.Ref(c.key)}
	case c.versions[countFamily] != 0:
		return []seawall.Ref{membersTag(c.key)}
	case c.versions[listFamily] != 0:
		return []seawall.Ref{in.lists.Ref(c.key)}
	}
	return nil
}

func (in *seawallInstance) writeThroughOutbox(ctx context.Context, op *operation) (changed change, err error) {
	err = in.box.Write(ctx, func(tx *outbox.Tx) (err error) {
		changed, err = op.apply(ctx, tx)
		tx.Invalidate(in.refs(changed)...)
		return err
	})
	return changed, err
}
