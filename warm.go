package seawall

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"

	"golang.org/x/time/rate"

	"github.com/seawall-go/seawall/internal/base/valid"
	"github.com/seawall-go/seawall/internal/engine"
	"github.com/seawall-go/seawall/internal/flight"
)

// WarmConfig paces a call of Warm. The zero value is usable.
type WarmConfig struct {
	// BatchSize is how many keys are checked, and loaded, together. Default: 100.
	BatchSize int
	// Rate is the most keys that are loaded in a second. Default: as many as the budget has room for.
	Rate float64
	// Progress is called after each batch.
	Progress func(WarmProgress)
}

// WarmProgress counts the keys that Warm has dealt with.
type WarmProgress struct {
	Loaded  int64 // read from the origin, absent rows included
	Skipped int64 // cached already, or being loaded by someone else
	Failed  int64
}

// Warm loads the keys that are not cached. It gives way to readers, stays within the budget, and is
// fenced like any fill. It goes on past keys that fail, and then returns the first such error; it
// stops early if the store is unavailable or nothing but errors come back.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq2[K, error], cfg WarmConfig) (WarmProgress, error) {
	cfg.BatchSize = cmp.Or(cfg.BatchSize, 100)
	if err := cmp.Or(valid.Within("BatchSize", cfg.BatchSize, 1, MaxBatch), valid.Within("Rate", cfg.Rate, 0, math.MaxInt32)); err != nil {
		return WarmProgress{}, fmt.Errorf("seawall: WarmConfig.%w", err)
	}
	if c.loader.usual.isEmpty() {
		return WarmProgress{}, errNoLoader
	}
	if err := c.engine.Check(ctx); err != nil {
		return WarmProgress{}, err
	}
	ctx, cancel := c.engine.UntilClosed(ctx)
	defer cancel()
	w := &engine.Warmer{Engine: c.engine, Pace: rate.NewLimiter(cmp.Or(rate.Limit(cfg.Rate), rate.Inf), cfg.BatchSize)}
	w.OnProgress = func(progress engine.WarmProgress) {
		if cfg.Progress != nil {
			cfg.Progress(WarmProgress(progress))
		}
	}
	var batch []flight.Target
	for key, err := range keys {
		if err != nil {
			return WarmProgress(w.Progress), fmt.Errorf("seawall: listing the keys to warm: %w", err)
		}
		text, err := c.readableKey(key)
		if err != nil {
			w.Fail(1, err)
			continue
		}
		batch = append(batch, flight.Target{Text: text, Key: key})
		if len(batch) == cfg.BatchSize {
			if err := w.Warm(ctx, batch); err != nil {
				return WarmProgress(w.Progress), err
			}
			batch = nil
		}
	}
	if len(batch) > 0 {
		if err := w.Warm(ctx, batch); err != nil {
			return WarmProgress(w.Progress), err
		}
	}
	return WarmProgress(w.Progress), cmp.Or(context.Cause(ctx), w.Err())
}
