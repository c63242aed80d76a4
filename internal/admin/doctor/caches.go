package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/seawall-go/seawall/internal/admin/words"
	"github.com/seawall-go/seawall/internal/filter"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/trust"
)

// MaxWatermarkAge is the age at which caches stop believing their filters.
const MaxWatermarkAge = trust.FilterGrace

const startRelay = "Start the relay (`seawall relay`, `seawall cdc` or Outbox.Run) with this prefix and source. If it is running, read its log."

func takeInventory(ctx context.Context, d *diagnosis) {
	var err error
	t := d.on("caches", "")
	switch d.inventory, err = d.admin.Inventory(ctx, d.ScanTime); {
	case err != nil:
		t.fail(fixRedisFirst, "%v", err)
	case !d.inventory.Complete:
		t.warn("Raise --scan-time, or name the caches that have filters with --filter.",
			"the scan stopped after %v, so this list may be short: %s", d.ScanTime, words.List(d.inventory.Caches))
	case d.inventory.Empty():
		d.report.EmptyPrefix = true
		t.warn("Check --prefix against redisstore.Config.Prefix, and the database's number in --redis.", "there is nothing under the prefix %q", d.Prefix)
	case len(d.inventory.Caches) == 0:
		t.warn("If the application is running, check that its prefix is this one and the relay's.", "no cache has an entry under the prefix %q", d.Prefix)
	default:
		t.ok("%s", words.List(d.inventory.Caches))
	}
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func checkWatermarks(ctx context.Context, d *diagnosis) {
	for _, source := range union(d.inventory.Sources, []string{d.Source}) {
		t := d.on("watermark", source)
		mark, err := d.admin.Watermark(ctx, source, "")
		d.relayed = d.relayed || mark.Exists
		switch {
		case err != nil:
			t.fail(fixRedisFirst, "it can't be read: %v", err)
		case !mark.Exists && source != store.DefaultSource:
			t.fail("Check --source. "+startRelay, "no relay has published for this source")
		case !mark.Exists && len(d.inventory.Sources) > 0: // the application uses other names
		case !mark.Exists && d.replicas > 0:
			t.warn(startRelay, "no relay has published, so after a failover an invalidated value can come back until its TTL")
		case !mark.Exists:
			t.skip("None is needed without the outbox, CDC and MaxStaleness. With them, start the relay with this prefix and source.", "no relay has published")
		case !mark.Valid:
			t.fail(d.startOrRetire(ctx, source), "no relay has caught up since the source was new, or since Redis restarted, failed over or lost a primary: "+
				"until one has, invalidated values may be back")
		case mark.Age >= MaxWatermarkAge:
			t.fail(d.startOrRetire(ctx, source), "%s old: the relay is stopped or behind, so filters are off and caches past their MaxStaleness read the database",
				words.Duration(mark.Age))
		default:
			t.ok("%s old", words.Duration(mark.Age))
			d.checkHeldBack(ctx, t, source)
		}
	}
}

// startOrRetire names the command for the source's kind of relay. The outbox's would leave CDC's slot to fill the disk.
func (d *diagnosis) startOrRetire(ctx context.Context, source string) string {
	kind := "outbox"
	if survey, _ := d.admin.Survey(ctx, source); boundToCDC(survey) { // one that fails on a primary still has the binding
		kind = "cdc"
	}
	return fmt.Sprintf("%s If it is gone for good, run `seawall %s retire --source %s`.", startRelay, kind, source)
}

// checkHeldBack finds the caches whose own watermark lags behind a healthy source's.
func (d *diagnosis) checkHeldBack(ctx context.Context, t topic, source string) {
	for _, cache := range union(d.inventory.Caches, d.Filters) {
		if mark, err := d.admin.Watermark(ctx, source, cache); err == nil && (!mark.Valid || mark.Age >= MaxWatermarkAge) {
			d.heldBack[cache] = len(d.report.Findings)
			t.fail("Pass --db to see which. `seawall outbox status` shows a failing row and Redis's answer.",
				"cache %s is held back, by an invalidation that keeps failing or by a broken trigger", cache)
		}
	}
}

func checkFilters(ctx context.Context, d *diagnosis) {
	filtered := union(d.inventory.Filters, d.Filters)
	for _, cache := range filtered {
		t := d.on("filter", cache)
		status, err := d.admin.FilterStatus(ctx, cache, d.Source, d.FilterMaxAge)
		if err != nil {
			t.fail(fixRedisFirst, "it can't be read: %v", err)
			continue
		}
		switch message, fix := ExplainFilter(cache, status); {
		case fix == "":
			t.ok("%s", message)
		case status.State == filter.Ready || status.Rebuilding:
			t.warn(fix, "%s", message)
		default:
			t.fail(fix, "%s", message)
		}
	}
	unfiltered := slices.DeleteFunc(slices.Clone(d.inventory.Caches), func(cache string) bool { return slices.Contains(filtered, cache) })
	if len(unfiltered) > 0 {
		d.on("filter", "").skip("If one of them should have a filter, name it with --filter: a filter that is wholly deleted leaves no trace.",
			"there is none for %s", words.List(unfiltered))
	}
}

// ExplainFilter puts a filter's status in words. There is no fix if all is well.
func ExplainFilter(cache string, s filter.Status) (message, fix string) {
	const effect = ", so absent keys reach the database"
	fix = fmt.Sprintf("A running application rebuilds it, unless its filter is Manual; otherwise run `seawall filter rebuild %s --query SQL`.", cache)
	if s.Rebuilding {
		fix = "Wait for the rebuild that is running."
	}
	switch s.State {
	case filter.Missing:
		return "missing (never built, or deleted, evicted or cleared)" + effect, fix
	case filter.OutOfStep:
		return "out of step (built before Redis restarted or failed over)" + effect, fix
	case filter.Expired:
		return "expired (" + words.Duration(s.Age) + " old)" + effect, fix
	case filter.RelayBehind:
		return "not believed while the relay is behind" + effect, startRelay
	}
	message = fmt.Sprintf("%s, %s, %d of %d keys, %s false positives, %s old", s.State, s.Backend, s.Keys, s.Capacity, percent(s.FalsePositiveRate), words.Duration(s.Age))
	if s.Fill > 1 {
		return message + ": over its capacity", fix
	}
	return message, ""
}

// percent keeps clear of exponents: a nearly empty filter's rate is vanishingly small.
func percent(rate float64) string {
	switch {
	case rate < 1e-6:
		return "under 0.0001%"
	case rate < 0.1:
		return fmt.Sprintf("%.2g%%", 100*rate)
	}
	return fmt.Sprintf("%.0f%%", 100*rate)
}
