package sim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

func sourceRef(key int) seawall.Ref { return seawall.Tag(sourceName, strconv.Itoa(key)) }

type loadRows = func(context.Context, []int) (map[int]checker.Row, error)

// makeDependent turns a cache of rows into one of joins, which no write names.
func (p *process) makeDependent(cfg *seawall.Config[int, checker.Row]) {
	sources := func(key int) []seawall.Ref { return lists.Map(p.plan.joined(key), sourceRef) }
	primary := session{database: p.db, process: p.id, dice: p.link.dice.fork()}
	usual := primary
	usual.replica = p.plan.Replication != noReplica
	load, loadPrimary := usual.loadMany, primary.loadMany
	switch p.plan.Dependence {
	case fromKey:
		cfg.DependsOn = sources
	case namedLate:
		p.hub.Follow() // or its first load would be in doubt, which a stampede's count allows no room for
	case nested:
		inner := *cfg
		inner.Name, inner.Fallback = sourceName, nil
		var err error
		if p.source, err = seawall.New(inner); err != nil {
			panic(err)
		}
		load = func(ctx context.Context, keys []int) (map[int]checker.Row, error) {
			found, err := p.source.GetMany(ctx, keys)
			if err != nil {
				return nil, errors.New(err.Error()) // which is not the outer batch's own BatchError
			}
			return found, nil
		}
		cfg.LoadPrimary, cfg.Strict, cfg.Hooks = nil, nil, seawall.Hooks{}
	}
	join := func(load loadRows) loadRows {
		return func(ctx context.Context, keys []int) (map[int]checker.Row, error) {
			wanted := map[int]bool{}
			for _, key := range keys {
				for _, row := range p.plan.joined(key) {
					wanted[row] = true
				}
			}
			rows, err := load(ctx, slices.Sorted(maps.Keys(wanted)))
			joins := map[int]checker.Row{}
			for _, key := range keys {
				if p.plan.Dependence == namedLate {
					seawall.KeyDependsOn(ctx, key, sources(key)...)
				}
				if row, ok := rows[key]; ok {
					for _, other := range p.plan.joined(key)[1:] {
						row.Joined = &checker.Row{Key: other, Version: rows[other].Version}
					}
					joins[key] = row
				}
			}
			return joins, err
		}
	}
	cfg.Load = one(join(load))
	if cfg.LoadMany != nil {
		cfg.LoadMany = join(load)
	}
	if cfg.LoadPrimary != nil {
		cfg.LoadPrimary = one(join(loadPrimary))
	}
}

func one(load loadRows) func(context.Context, int) (checker.Row, error) {
	return func(ctx context.Context, key int) (checker.Row, error) {
		rows, err := load(ctx, []int{key})
		if row, ok := rows[key]; ok || err != nil {
			return row, err
		}
		return checker.Row{}, seawall.ErrNotFound
	}
}
