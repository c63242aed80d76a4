package doctor

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/admin/trial"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/store"
)

// clearTime is enough of a clear to send each of its commands but the last few. The rest is only more scanning.
const clearTime = time.Second

// runTrials tries each of the library's operations.
func (d *diagnosis) runTrials(ctx context.Context, primaries []primary) {
	publishErr := d.trial.Publish(ctx, lists.Map(primaries, func(p primary) *redis.Client { return p.Client }))
	subscribeErr := d.trial.Subscribe(ctx)
	entriesWork := true
	for _, p := range primaries {
		entriesWork = d.tryEntries(ctx, p) && entriesWork
	}
	d.tryLink(ctx, publishErr, subscribeErr, entriesWork)
	// The others store keys without a TTL, so they wait for proof that keys can be removed.
	if !entriesWork {
		d.on("trial", "").skip(fixRedisFirst, "filters, watermarks, fleets and clearing were not tried")
		return
	}
	d.tryFilter(ctx)
	d.judge(d.on("trial", "watermark"), d.trial.Watermark(ctx), "published and read back, in one history",
		"no relay can deliver, and caches with MaxStaleness read the database")
	d.judge(d.on("trial", "fleet"), d.trial.Fleet(ctx), "joined", "a fleet's processes can't count each other")
	d.tryClear(ctx)
}

// judge reports the outcome of one trial.
func (d *diagnosis) judge(t topic, err error, success, effect string) {
	switch {
	case err == nil:
		t.ok("%s", success)
	case errors.Is(err, trial.ErrMayNotPublish):
		t.skip(fixRedisFirst, "not tried to the end: %v", err)
	default:
		t.fail(d.fixFor(err), "%s: %s", effect, cause(err))
	}
}

func (d *diagnosis) tryEntries(ctx context.Context, p primary) bool {
	err := d.trial.Entries(ctx, p.keys)
	if refusesWrites(err) {
		d.on("writes", p.subject).fail(d.fixFor(err), "writes are refused: %s", cause(err))
		return false
	}
	d.judge(d.on("trial", strings.TrimSpace("entries "+p.subject)), err, "leased, filled, read and invalidated", "caching does not work")
	return err == nil
}

// tryLink fails only for PUBLISH. Without a subscription, the library is slower but still right.
func (d *diagnosis) tryLink(ctx context.Context, publishErr, subscribeErr error, invalidated bool) {
	const noLocalTier = "the local tier is off, and a read that waits for another process's load polls"
	t := d.on("trial", "notifications")
	if publishErr != nil {
		t.fail(d.fixFor(publishErr), "PUBLISH fails, so each invalidation returns an error and empties every process's local tier: %s", cause(publishErr))
	}
	switch {
	case subscribeErr != nil && (publishErr == nil || !strings.HasPrefix(subscribeErr.Error(), "PUBLISH")):
		t.warn(d.fixFor(subscribeErr), "%s: %s", noLocalTier, cause(subscribeErr))
	case publishErr != nil:
	case !invalidated:
		t.skip(fixRedisFirst, "subscribed, but no invalidation was sent")
	default:
		d.judge(t, d.trial.Heard(ctx), "an invalidation reaches the local tier", "local copies can be stale")
	}
}

func (d *diagnosis) tryFilter(ctx context.Context) {
	kind, err := d.trial.Filter(ctx)
	d.judge(d.on("trial", "filter"), err, "built, asked and added to", "filters do not work, so absent keys reach the database")
	switch t := d.on("bloom", ""); kind {
	case store.FilterModule:
		t.ok("the server has BF.*, which new filters use")
	case store.FilterBitmap:
		t.ok("BF.* is missing or not allowed, so filters are bitmaps")
	default:
		t.skip(fixRedisFirst, "could not be checked: no filter was built")
	}
}

func (d *diagnosis) tryClear(ctx context.Context) {
	const effect = "a cache can't be cleared, as CDC must after a failover"
	t := d.on("trial", "clear")
	switch finished, err := d.trial.Clear(ctx, min(clearTime, d.ScanTime)); {
	case err == nil && !finished:
		t.ok("begun, and stopped before the scan of all keys had ended")
	case err != nil && !errors.Is(err, store.ErrUnavailable) && !errors.Is(err, trial.ErrWrongAnswer):
		t.warn("If Cluster is moving slots, run doctor again once it has settled.", "%s: %s", effect, cause(err))
	default:
		d.judge(t, err, "a cache can be cleared", effect)
	}
}

func (d *diagnosis) cleanUp(ctx context.Context) {
	if err := d.trial.CleanUp(ctx); err != nil {
		d.on("trial", "").warn("They do no harm, and may be deleted.", "a few small keys with %s in their names may be left: %s", d.trial.Name, cause(err))
	}
}
