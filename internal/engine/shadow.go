package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/flight"
)

// maxShadowed bounds the answers that wait to be compared, and the differences that wait out their
// grace. What finds no room is not compared.
const maxShadowed = 1024

// StartShadow must be called before the judge is put in shadow mode.
func (e *Engine) StartShadow() {
	e.startShadow.Do(func() {
		e.shadowed = make(chan comparison, maxShadowed)
		e.Go(e.runShadow)
	})
}

// shadow queues an answer of the origin's to be compared with the store.
func (e *Engine) shadow(ctx context.Context, t flight.Target, row *flight.Row) {
	if row.Found && row.Payload == nil {
		return
	}
	select {
	case e.shadowed <- comparison{Target: flight.Target{Text: t.Text, Key: t.Key, Load: t.Load}, request: ctx, rowFound: row.Found, payload: row.Payload}:
	default:
	}
}

// runShadow compares answers as they come. At the end of each grace, it compares that grace's differences
// a second time, and confirms those of the grace before.
func (e *Engine) runShadow() {
	newer, older := map[string]comparison{}, []comparison(nil)
	turn := time.NewTimer(e.cfg.Grace)
	defer turn.Stop()
	for {
		select {
		case first := <-e.shadowed:
			batch := []comparison{first}
			for len(batch) < auditBatch && len(e.shadowed) > 0 {
				batch = append(batch, <-e.shadowed)
			}
			differing, checked, cold, _ := e.compare(e.Ctx, batch) // a store that is down is reported by itself
			e.Counts.Audited.Add(uint64(checked))
			for _, c := range cold {
				e.refresh(c.request, c.Target)
			}
			for _, suspect := range differing {
				if len(newer) < maxShadowed {
					suspect.payload = nil
					newer[suspect.Text] = suspect
				}
			}
		case <-turn.C:
			_, olderErr := e.confirm(e.Ctx, older, true)
			differing, _, newerErr := e.loadAndCompare(e.Ctx, slices.Collect(maps.Values(newer)))
			if err := cmp.Or(olderErr, newerErr); err != nil && !e.Closed() {
				e.Report("a shadow comparison failed", err)
			}
			older = differing
			clear(newer)
			turn.Reset(e.cfg.Grace)
		case <-e.Ctx.Done():
			return
		}
	}
}
