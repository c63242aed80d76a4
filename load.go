package seawall

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime/debug"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/depend"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/flight"
	"github.com/seawall-go/seawall/internal/gate"
	"github.com/seawall-go/seawall/internal/keytext"
	"github.com/seawall-go/seawall/internal/value"
)

// A loader calls the user's loaders and codec. It implements flight.Loader.
type loader[K comparable, V any] struct {
	*Cache[K, V]
	usual, primary loadFuncs[K, V]
	afterLoad      func(context.Context, flight.Query, *flight.Row) // an Index's
	// namesDependencies says that a row has had some, though there is no Config.DependsOn.
	namesDependencies atomic.Bool
}

// loadFuncs are the user's functions for one database. Either may be nil.
type loadFuncs[K comparable, V any] struct {
	one       func(context.Context, K) (V, error)
	many      func(context.Context, []K) (map[K]V, error)
	isPrimary bool // they are LoadPrimary and LoadManyPrimary
}

func (f loadFuncs[K, V]) isEmpty() bool { return f.one == nil && f.many == nil }

func newLoader[K comparable, V any](c *Cache[K, V]) *loader[K, V] {
	usual := loadFuncs[K, V]{one: c.cfg.Load, many: c.cfg.LoadMany}
	if c.cfg.LoadPrimary == nil && c.cfg.LoadManyPrimary == nil {
		return &loader[K, V]{Cache: c, usual: usual, primary: usual}
	}
	return &loader[K, V]{Cache: c, usual: usual, primary: loadFuncs[K, V]{one: c.cfg.LoadPrimary, many: c.cfg.LoadManyPrimary, isPrimary: true}}
}

// Load makes one call to the origin, and encodes the rows.
func (l *loader[K, V]) Load(ctx context.Context, slot *gate.Slot, q flight.Query) ([]flight.Row, error) {
	funcs, reason := l.usual, LoadReason(q.Reason)
	if q.Primary {
		funcs = l.primary
	}
	if q.Batch && funcs.many != nil {
		funcs.one = nil
	}
	if own, ok := q.Targets[0].Load.(func(context.Context) (V, error)); ok && !funcs.isPrimary {
		funcs = loadFuncs[K, V]{one: func(ctx context.Context, _ K) (V, error) { return own(ctx) }}
	}
	if funcs.isEmpty() {
		slot.Leave()
		return nil, errNoLoader
	}
	c := &loadCall[K, V]{loader: l, funcs: funcs, reason: reason, batch: q.Batch, leased: q.Leased}
	c.load.Cache, c.load.Slot = l.dependent, slot
	c.load.Exact, c.load.Background = q.Exact || l.guard != nil, q.Reason != flight.Miss && reason != LoadFresh
	n := len(q.Targets)
	c.keys, c.load.Texts, c.rows = c.room.keys.Make(n), c.room.texts.Make(n), c.room.rows.Make(n)
	for i := range q.Targets {
		c.keys[i], c.load.Texts[i] = typed[K](q.Targets[i].Key), q.Targets[i].Text
	}
	err := slot.Run(ctx, l.engine.Scope, gate.Call{
		Timeout: cmp.Or(q.Timeout, l.cfg.LoadTimeout), Deadline: q.Deadline, Nested: q.Nested,
		OnStart: l.onLoad(reason, n, funcs.isPrimary), Worker: c,
	})
	if err != nil {
		return nil, err // and not the rows, which an abandoned load may still write
	}
	rows := c.rows
	c.rows = nil // the loader's context is part of c, and may be kept
	if l.afterLoad != nil {
		l.afterLoad(ctx, q, &rows[0])
	}
	return rows, nil
}

// A loadCall is all that one call of the user's loader needs, in one allocation if it is for one key.
type loadCall[K comparable, V any] struct {
	loader        *loader[K, V]
	funcs         loadFuncs[K, V]
	reason        LoadReason
	batch, leased bool // as in flight.Query
	load          depend.Load
	keys          []K
	rows          []flight.Row
	room          struct {
		keys  lists.Room[K]
		texts lists.Room[string]
		rows  lists.Room[flight.Row]
	}
}

// Work implements gate.Worker.
func (c *loadCall[K, V]) Work(ctx context.Context) (err error) {
	defer recoverInto(&err)
	l, began, keys, rows := c.loader, mono.Now(), c.keys, c.rows
	c.load.Context = ctx
	var passed []bool
	if l.guard != nil && c.leased {
		passed = l.passLocks(ctx, c.load.Texts)
	}
	if err := l.follow(&c.load, keys, rows, func(ctx context.Context) error { return l.query(ctx, c.funcs, keys, rows) }); err != nil {
		return err
	}
	if l.guard != nil && c.leased {
		l.keepStrict(rows, c.load.Texts, passed)
	}
	if l.cfg.DependsOn == nil && rows[0].Found && len(rows[0].Dependencies) > 0 {
		l.namesDependencies.Store(true)
	}
	if rows[0].Doubted && len(keys) == 1 && !c.batch {
		// Asking again would give the same answer, which goes to the callers but is not cached.
		rows[0].Doubted = false
	} else if c.reason != LoadFresh {
		l.engine.NoteLoad(mono.Now().Sub(began))
		for i := range rows {
			l.encode(keys[i], &rows[i])
		}
	}
	return nil
}

var errIndexLacksDependencies = errors.New("the cache's loader names dependencies and the index's does not; have both name the same, " +
	"or a row that the index stores before the cache has loaded any won't follow them")

// offer stores a row that an index has loaded, if that is safe, and reports whether it has.
func (l *loader[K, V]) offer(ctx context.Context, key K, row flight.Row, start flight.Start, fromReplica bool) bool {
	if l.namesDependencies.Load() && len(row.Dependencies) == 0 {
		l.engine.ReportOnce("", "the rows that an index finds are loaded a second time", errIndexLacksDependencies)
		return false
	}
	var text string
	err := func() (err error) {
		defer recoverInto(&err)
		if text, err = l.readableKey(key); err != nil {
			return err
		}
		rows, load := []flight.Row{row}, &depend.Load{Context: ctx, Cache: l.dependent, Texts: []string{text}}
		load.Add(row.Findings)
		_ = l.follow(load, []K{key}, rows, func(context.Context) error { return nil })
		row = rows[0]
		l.encode(key, &row)
		return nil
	}()
	return err == nil && l.engine.Flights.Offer(ctx, flight.Target{Text: text, Key: key}, row, start, fromReplica)
}

// query sets the row of each key that exists.
func (l *loader[K, V]) query(ctx context.Context, funcs loadFuncs[K, V], keys []K, rows []flight.Row) (err error) {
	if len(keys) == 1 && funcs.one != nil {
		var value V
		if value, err = funcs.one(ctx, keys[0]); err == nil {
			rows[0].Value, rows[0].Found = value, true
		}
	} else {
		var values map[K]V
		if values, err = funcs.many(ctx, slices.Clone(keys)); err == nil {
			err = l.match(ctx, keys, values, rows)
		}
	}
	switch {
	case err == nil, gate.IsUnshared(err), !errors.Is(err, sql.ErrNoRows) && (l.cfg.IsNotFound == nil || !l.cfg.IsNotFound(err)): // ErrNotFound matches it
		return err
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return opaque("seawall: the load was cut short", err)
	case len(keys) > 1:
		// It may have stopped at the first absent row, and so says nothing of the others.
		return opaque("seawall: LoadMany must leave absent rows out of its map, but returned", err)
	}
	return nil
}

// match finds each key's value. The map may spell a key another way, and that must not pass for absence.
func (l *loader[K, V]) match(ctx context.Context, keys []K, values map[K]V, rows []flight.Row) error {
	matched := 0
	for i, key := range keys {
		rows[i].Value, rows[i].Found = values[key]
		if rows[i].Found {
			matched++
		}
	}
	if matched == len(keys) {
		return nil
	}
	defer l.doubtOtherSpellings(keys, rows)
	if matched == len(values) {
		return nil
	}
	// Another spelling may have the same text, as when KeyText folds case.
	unasked := make(map[string]V, len(values))
	for key, value := range values {
		text, _ := l.encodeKey(key)
		unasked[text] = value
	}
	var text string
	for i, key := range keys {
		text, _ = l.encodeKey(key)
		if !rows[i].Found {
			rows[i].Value, rows[i].Found = unasked[text]
		}
		delete(unasked, text)
	}
	if len(unasked) == 0 || !slices.ContainsFunc(rows, func(row flight.Row) bool { return !row.Found }) {
		return nil
	}
	l.engine.ReportOnce("", "LoadMany's absences are settled key by key", errUnaskedKey)
	if len(keys) == 1 {
		for other, value := range unasked {
			if len(unasked) == 1 && keytext.Loose(text) == keytext.Loose(other) {
				rows[0].Value, rows[0].Found = value, true
				DependsOn(ctx, Ref{Cache: l.cfg.Name, Key: other}) // which is how a write will name it
				return nil
			}
		}
		if _, err := strconv.ParseInt(text, 10, 64); len(unasked) == 1 && err != nil {
			return fmt.Errorf("seawall: LoadMany was asked for one key, and %w", errUnaskedKey) // it may be that row, or not
		}
	}
	for i := range rows {
		rows[i].Doubted = !rows[i].Found
	}
	return nil
}

// doubtOtherSpellings is for a batch with two spellings of one key, of which the map can have only the row's own.
func (l *loader[K, V]) doubtOtherSpellings(keys []K, rows []flight.Row) {
	if zero := reflect.ValueOf(new(K)).Elem(); l.cfg.KeyText == nil && (zero.CanInt() || zero.CanUint()) {
		return
	}
	loose, found := make([]string, len(keys)), map[string]bool{}
	for i, key := range keys {
		text, _ := l.encodeKey(key)
		loose[i] = keytext.Loose(text)
		found[loose[i]] = found[loose[i]] || rows[i].Found
	}
	for i := range rows {
		rows[i].Doubted = rows[i].Doubted || !rows[i].Found && found[loose[i]]
	}
}

var errUnaskedKey = errors.New("it returned a key that it was not asked for: it may leave a field of the key unset, or the database " +
	"may spell a key differently, through padding or a collation; return each row under the key that was asked for")

// encode makes a row ready to be stored. Its TTL stays zero if TTLFor says that it is not to be.
func (l *loader[K, V]) encode(key K, row *flight.Row) {
	ttl := l.cfg.NotFoundTTL
	if row.Found {
		value := typed[V](row.Value)
		if l.cfg.Version != nil {
			row.Version = entry.Version{N: l.cfg.Version(value), Valid: true}
		}
		ttl = l.cfg.TTL
		if l.cfg.TTLFor != nil {
			ttl = min(cmp.Or(l.cfg.TTLFor(key, value), ttl), ttl)
		}
		if row.Unstorable = !l.encodeValue(value, row); row.Unstorable {
			l.engine.Counts.UncachedValues.Add(1)
		}
	}
	if ttl > 0 {
		ttl -= time.Duration(rand.Float64() * l.cfg.Jitter * float64(ttl))
		row.Life.TTL = max(ttl.Truncate(time.Millisecond), time.Millisecond)
	}
}

// encodeValue sets a row's payload, if the value comes back from it, and reports whether it may be stored.
func (l *loader[K, V]) encodeValue(v V, row *flight.Row) bool {
	const uncached = "a value is returned but not cached"
	payload, loss, err := value.Encode(l.cfg.Codec, v, l.cfg.OmittedFields)
	if err == nil && loss.Changed {
		row.Lost, row.Unshared = []string{loss.Path}, l.cfg.Clone == nil
		l.engine.ReportOnce(loss.Path, uncached, value.ChangedError[V](loss.Path))
		return false
	}
	if err == nil {
		row.Payload, row.Lost = payload, loss.Hidden
		for _, path := range loss.Hidden {
			l.engine.ReportOnce(path, "a value is cached without one of its fields", value.HiddenError[V](path))
		}
		if len(payload) > l.cfg.MaxValueSize {
			err = fmt.Errorf("%w: %d bytes, and MaxValueSize is %d", ErrValueTooLarge, len(payload), l.cfg.MaxValueSize)
		}
	}
	if err != nil {
		l.engine.Report(uncached, err)
	}
	return err == nil
}

func (l *loader[K, V]) Decode(payload []byte) (any, error) { return l.decode(payload) }

func (l *loader[K, V]) decode(payload []byte) (value V, err error) {
	defer recoverInto(&err)
	return l.cfg.Codec.Unmarshal(payload)
}

// recoverInto must be deferred directly.
func recoverInto(err *error) {
	if value := recover(); value != nil {
		*err = &PanicError{Value: value, Stack: debug.Stack()}
	}
}
