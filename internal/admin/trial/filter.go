package trial

import (
	"context"
	"slices"

	"github.com/seawall-go/seawall/internal/rediskeys"
	"github.com/seawall-go/seawall/internal/store"
)

// A filter of two keys with these has no false positive in practice.
const (
	filterCapacity = 100
	filterRate     = 1e-6
)

// Filter builds a filter, asks it, and adds a key by invalidation. It returns the filter's kind, once that is known.
func (t *Trial) Filter(ctx context.Context) (kind string, err error) {
	const scanned, inserted = "scanned", "inserted"
	state := t.admin.Keys.Filter(t.Name)
	t.written = slices.Concat(t.written, rediskeys.FilterParts(state), rediskeys.FilterScratch(state))
	if err := t.buildFilter(ctx, scanned); err != nil {
		return "", step("building a filter", err, false)
	}
	info, err := t.hub.FilterInfo(ctx, t.Name)
	if err := step("looking at a new filter", err, info.Health == store.FilterSound); err != nil {
		return "", err
	}
	kind = info.Kind
	absent := t.hub.Absent(ctx, t.Name, []string{scanned, inserted}, life)
	if err := step("asking a filter", nil, slices.Equal(absent, []bool{false, true})); err != nil {
		return kind, err
	}
	if _, err := t.invalidate(ctx, inserted); err != nil {
		return kind, err
	}
	// The store removes a filter that refuses a key, and the invalidation still succeeds.
	info, err = t.hub.FilterInfo(ctx, t.Name)
	return kind, step("adding a key to a filter", err, info.Health == store.FilterSound && !t.hub.Absent(ctx, t.Name, []string{inserted}, life)[0])
}

func (t *Trial) buildFilter(ctx context.Context, key string) error {
	build, err := t.hub.BeginFilter(ctx, t.Name, filterCapacity, filterRate)
	if err != nil {
		return err
	}
	if err := build.Add(ctx, []string{key}); err != nil {
		return err
	}
	if err := build.Renew(ctx); err != nil {
		return err
	}
	return build.Commit(ctx)
}
