package flight

import (
	"context"

	"github.com/seawall-go/seawall/internal/trust"
)

// Offer stores a row that another cache's loader has read, unless its key has an entry or a load. The lease
// comes after the query, so the key's own witness must prove, as a dependency's would, that nothing came between.
// It reports whether the row was stored.
func (g *Group) Offer(ctx context.Context, t Target, row Row, start Start, fromReplica bool) bool {
	if bypass, _ := g.UseStore(t.Text); bypass != trust.NotBypassed || row.Incomplete || row.Unstorable || row.Life.TTL == 0 {
		return false
	}
	b := g.newBatch(context.WithoutCancel(ctx), Warm, false)
	b.leaseTTL, b.distant = g.cfg.LeaseTTL, false
	f := b.newFlight(t)
	f.offered = true
	if g.cfg.DependsOn != nil {
		f.Known = g.cfg.DependsOn(t.Key)
	}
	won, _ := b.lease(b.members, nil)
	if len(won) == 0 {
		return false
	}
	b.review(f, row, fromReplica, stamp{})
	b.witnessLate(won, start)
	f.Outcome.Dependencies = b.withoutSelf(f, f.Outcome.Dependencies)
	b.settle(won)
	return f.Outcome.Stored
}
