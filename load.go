package seawall

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/flight"
	"github.com/seawall-go/seawall/internal/gate"
)

// A loader calls the user's loaders and codec. It implements flight.Loader.
type loader[K comparable, V any] struct {
	*Cache[K, V]
	usual, primary loadFuncs[K, V]
}

// loadFuncs are the user's functions for one database. Either may be nil.
type loadFuncs[K comparable, V any] struct {
	one       func(context.Context, K) (V, error)
	many      func(context.Context, []K) (map[K]V, error)
	isPrimary bool // they are LoadPrimary and LoadManyPrimary
}

func newLoader[K comparable, V any](c *Cache[K, V]) *loader[K, V] {
	usual := loadFuncs[K, V]{one: c.cfg.Load, many: c.cfg.LoadMany}
	if c.cfg.LoadPrimary == nil && c.cfg.LoadManyPrimary == nil {
		return &loader[K, V]{c, usual, usual}
	}
	return &loader[K, V]{c, usual, loadFuncs[K, V]{one: c.cfg.LoadPrimary, many: c.cfg.LoadManyPrimary, isPrimary: true}}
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
	keys := lists.Map(q.Targets, func(t flight.Target) K { return typed[K](t.Key) })
	rows := make([]flight.Row, len(keys))
	err := slot.Run(ctx, l.engine.Scope, gate.Call{
		Timeout: cmp.Or(q.Timeout, l.cfg.LoadTimeout), Deadline: q.Deadline,
		OnStart: l.onLoad(reason, len(keys), funcs.isPrimary),
		Work: func(ctx context.Context) (err error) {
			defer recoverInto(&err)
			began := mono.Now()
			if err := l.query(ctx, funcs, keys, rows); err != nil || reason == LoadFresh {
				return err
			}
			l.engine.NoteLoad(mono.Now().Sub(began))
			for i := range rows {
				l.encode(keys[i], &rows[i])
			}
			return nil
		},
	})
	if err != nil {
		return nil, err // and not the rows, which an abandoned load may still write
	}
	return rows, nil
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
			l.match(keys, values, rows)
		}
	}
	switch {
	case !errors.Is(err, ErrNotFound) && !errors.Is(err, sql.ErrNoRows):
		return err
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return opaque("seawall: the load was cut short", err)
	case len(keys) > 1:
		// It may have stopped at the first absent row, and so says nothing of the others.
		return opaque("seawall: LoadMany must leave absent rows out of its map, but returned", err)
	}
	return nil
}

// match finds each key's value. The map may spell a key another way that has the same text, as
// when KeyText folds case, and that must not pass for absence.
func (l *loader[K, V]) match(keys []K, values map[K]V, rows []flight.Row) {
	matched := 0
	for i, key := range keys {
		rows[i].Value, rows[i].Found = values[key]
		if rows[i].Found {
			matched++
		}
	}
	if matched == len(keys) || matched == len(values) {
		return
	}
	byText := make(map[string]V, len(values))
	for key, value := range values {
		if text, err := l.encodeKey(key); err == nil {
			byText[text] = value
		}
	}
	for i, key := range keys {
		if text, err := l.encodeKey(key); err == nil && !rows[i].Found {
			rows[i].Value, rows[i].Found = byText[text]
		}
	}
}

// encode makes a row ready to be stored, or leaves its TTL zero if it is not to be.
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
		payload, err := l.cfg.Codec.Marshal(value)
		if err == nil {
			row.Payload = append([]byte{}, payload...) // never nil; and the codec may reuse its buffer for the next row
			if len(payload) > l.cfg.MaxValueSize {
				err = fmt.Errorf("%w: %d bytes, and MaxValueSize is %d", ErrValueTooLarge, len(payload), l.cfg.MaxValueSize)
			}
		}
		if err != nil {
			l.engine.Counts.UncachedValues.Add(1)
			l.engine.Report("a value is returned but not cached", err)
			return
		}
	}
	if ttl > 0 {
		ttl -= time.Duration(rand.Float64() * l.cfg.Jitter * float64(ttl))
		row.Life.TTL = max(ttl.Truncate(time.Millisecond), time.Millisecond)
	}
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
