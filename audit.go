package seawall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/base/valid"
	"github.com/seawall-go/seawall/internal/engine"
	"github.com/seawall-go/seawall/internal/flight"
	"github.com/seawall-go/seawall/internal/keytext"
)

const (
	defaultGrace = 5 * time.Second
	// scanShare keeps the auditor's scans to one part in so many of the store's time.
	scanShare = 100
)

// AuditConfig configures Audit and RunAuditor. The zero value is usable.
type AuditConfig struct {
	// Sample is the most entries that a pass checks, chosen at random. Default: 1,000.
	Sample int

	// Grace is how long a difference must last, with no invalidation, to be a mismatch and not a
	// write in flight. Default: 5 s, or MaxStaleness if that is longer.
	Grace time.Duration

	// Interval is RunAuditor's pause between passes. It is stretched where that is needed to keep
	// the scans under 1% of the store's time. Default: 1 minute.
	Interval time.Duration

	// NoRepair reports mismatches without invalidating them.
	NoRepair bool
}

// MismatchKind says how an entry differs from its row.
type MismatchKind string

// The kinds.
const (
	MismatchChanged MismatchKind = "changed" // the row has another value
	MismatchDeleted MismatchKind = "deleted" // the row is gone
	MismatchCreated MismatchKind = "created" // the entry says "not found"
	// MismatchLossy means that Mismatch.Field has data that no entry can hold. No write was missed, so it is
	// neither repaired nor counted in Stats.
	MismatchLossy MismatchKind = "lossy"
)

// A Mismatch is an entry that no longer agrees with the primary database: as a rule, some write
// to its row was not invalidated.
type Mismatch struct {
	Cache    string
	Key      string // the key's text
	Kind     MismatchKind
	Repaired bool
	Field    string // for MismatchLossy, as in Config.OmittedFields; empty for the value itself
}

// An AuditReport is the result of one pass.
type AuditReport struct {
	Checked    int // fresh entries that were compared with their rows
	Mismatches []Mismatch
}

// Audit compares a sample of the cached entries with the primary database, giving way to readers.
// It looks again at each difference after the grace, then reports and invalidates those that remain.
// Choosing the sample scans the store, which takes time in proportion to all the keys there.
func (c *Cache[K, V]) Audit(ctx context.Context, cfg AuditConfig) (AuditReport, error) {
	a, err := c.newAuditor(cfg)
	if err != nil {
		return AuditReport{}, err
	}
	ctx, cancel := c.engine.UntilClosed(ctx)
	defer cancel()
	report, err := a.pass(ctx)
	return report, cmp.Or(context.Cause(ctx), err)
}

// RunAuditor repeats Audit until ctx ends or the cache is closed, and then returns nil. Mismatches
// go to the log, Stats and Hooks.OnMismatch. One process in a fleet is enough.
func (c *Cache[K, V]) RunAuditor(ctx context.Context, cfg AuditConfig) error {
	a, err := c.newAuditor(cfg)
	if err != nil {
		return err
	}
	ctx, cancel := c.engine.UntilClosed(ctx)
	defer cancel()
	for running := true; running; running = mono.Sleep(ctx, max(a.cfg.Interval, scanShare*a.scanTook)) == nil {
		if _, err := a.pass(ctx); err != nil && ctx.Err() == nil {
			c.engine.Report("an audit failed", err)
		}
	}
	return nil
}

type auditor[K comparable, V any] struct {
	*Cache[K, V]
	cfg      AuditConfig
	parseKey func(string) (K, error)
	scanTook time.Duration
}

func (c *Cache[K, V]) grace() time.Duration { return max(defaultGrace, c.cfg.MaxStaleness) }

func (c *Cache[K, V]) newAuditor(cfg AuditConfig) (*auditor[K, V], error) {
	cfg.Sample, cfg.Grace, cfg.Interval = cmp.Or(cfg.Sample, 1000), cmp.Or(cfg.Grace, c.grace()), cmp.Or(cfg.Interval, time.Minute)
	err := cmp.Or(valid.Within("Sample", cfg.Sample, 1, MaxBatch), valid.AtLeast("Grace", cfg.Grace, 0), valid.AtLeast("Interval", cfg.Interval, 0))
	if err != nil {
		return nil, fmt.Errorf("seawall: AuditConfig.%w", err)
	}
	a := &auditor[K, V]{Cache: c, cfg: cfg, parseKey: c.cfg.ParseKey}
	if a.parseKey == nil {
		a.parseKey = keytext.Parser[K]()
	}
	if a.parseKey == nil {
		return nil, errNoParseKey
	}
	if c.loader.primary.isEmpty() {
		return nil, errNoLoader
	}
	return a, c.engine.Check(context.Background())
}

var errNoParseKey = errors.New("seawall: an audit needs Config.ParseKey, to turn a stored key's text back into its key")

func (a *auditor[K, V]) pass(ctx context.Context) (AuditReport, error) {
	began := mono.Now()
	texts, err := a.engine.Sample(ctx, a.cfg.Sample)
	a.scanTook = mono.Now().Sub(began)
	var sample []flight.Target
	for _, text := range texts {
		// Only a key that gives the same text again is known to be the right one.
		if key, err := a.parseKey(text); err == nil {
			if again, err := a.readableKey(key); err == nil && again == text {
				sample = append(sample, flight.Target{Text: text, Key: key})
			}
		}
	}
	if err == nil && len(texts) > 0 && len(sample) == 0 {
		err = errNoParseKey
	}
	if err != nil {
		return AuditReport{}, err
	}
	checked, mismatches, err := a.engine.Audit(ctx, sample, a.cfg.Grace, !a.cfg.NoRepair)
	report := AuditReport{Checked: checked}
	for _, m := range mismatches {
		report.Mismatches = append(report.Mismatches, a.mismatchOf(m))
	}
	return report, err
}

func (c *Cache[K, V]) mismatchOf(m engine.Mismatch) Mismatch {
	if m.Lost != nil {
		return Mismatch{Cache: c.cfg.Name, Key: m.Text, Kind: MismatchLossy, Field: *m.Lost}
	}
	kind := MismatchChanged
	if !m.RowFound {
		kind = MismatchDeleted
	} else if !m.EntryFound {
		kind = MismatchCreated
	}
	return Mismatch{Cache: c.cfg.Name, Key: m.Text, Kind: kind, Repaired: m.Repaired}
}

func (c *Cache[K, V]) onMismatch(m engine.Mismatch) {
	if hook := c.cfg.Hooks.OnMismatch; hook != nil {
		hook(c.mismatchOf(m))
	}
}
