package store

import (
	"context"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
)

// Witnesses is the part of a Backend that dependencies need. A witness lives in its Ref's entry. It outlasts
// leases and fills, and whatever invalidates, clears or evicts the entry destroys it.
type Witnesses interface {
	// Look is Read across caches. Of all but the first whole entries, it may leave out the payload.
	// The caller may reuse refs afterwards.
	Look(ctx context.Context, refs []entry.Ref, whole int) []Reading
	// Witness gives each entry a witness if it has none, and makes it last.
	Witness(ctx context.Context, requests []WitnessRequest) []Witnessed
	// CatchUp reports whether the listeners have now been told of every invalidation that was made before the
	// call, or else that they may have missed some. Its first call starts Follow.
	CatchUp(ctx context.Context) bool
}

// A WitnessRequest asks for a witness that lasts at least TTL.
type WitnessRequest struct {
	entry.Ref
	TTL   time.Duration
	Whole bool // the answer is to have the entry's payload
	Late  bool // the answer is to say whether it is Followed
}

// Witnessed answers a WitnessRequest. Data is the entry as the request left it.
type Witnessed struct {
	Reading
	Witness entry.Witness // zero if the store had no room for one
	Since   mono.Instant  // the witness has stood from this instant, or longer
	// Followed says that CatchUp covers the server that answered, and that its notices can't trail its invalidations.
	Followed bool
	// Marked says that the entry has a live marker. JustFilled says that a fill may have removed one.
	Marked, JustFilled bool
}

// Describe sets Witness, Marked and JustFilled from Data.
func (w *Witnessed) Describe(markerTTL time.Duration) {
	e, _ := entry.Parse(w.Data)
	w.Witness, w.Marked = e.Witness, e.Marker.Live(w.Now)
	w.JustFilled = e.Content.Kind() != entry.Missing && w.Now.Sub(e.FilledAt) < markerTTL
}

// A WitnessStarter is a store that queues its requests, so that one goroutine can have several under way.
type WitnessStarter interface {
	StartWitness(ctx context.Context, requests []WitnessRequest) (wait func() []Witnessed)
}
