package redisstore

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

// Look reads small entries whole, which costs Redis less than a script. Of one that is known to be large, it
// takes only the start.
func (b *backend) Look(ctx context.Context, refs []entry.Ref, whole int) []store.Reading {
	if len(refs) == 1 {
		if r := b.readRequest(b.keys.Entry(refs[0].Cache, refs[0].Key)); r.replySize == 0 {
			return b.readOne(ctx, r.key)
		}
	}
	requests := make([]request, 0, 32) // on the stack, since a lane copies them
	var large []request
	var largeAt []int
	size := 0
	for _, ref := range refs {
		size += len(b.keys) + len(ref.Cache) + 1 + len(ref.Key)
	}
	room := make([]byte, size) // one allocation for all the keys, which is never written to again
	for i, ref := range refs {
		key := b.keys.AppendEntry(room[:0], ref.Cache, ref.Key)
		room = room[len(key):]
		if r := b.readRequest(unsafe.String(&key[0], len(key))); i < whole || r.replySize == 0 {
			requests = append(requests, r)
		} else {
			large, largeAt = append(large, b.witnessRequest(store.WitnessRequest{Ref: ref})), append(largeAt, i)
		}
	}
	var tickets [1]ticket
	largeTickets := b.submit(ctx, scriptLane, large, nil)
	small := readings(ctx, len(requests), b.submit(ctx, readLane, requests, tickets[:0])...)
	if len(large) == 0 {
		return small
	}
	all := make([]store.Reading, 0, len(refs))
	for i, reading := range readings(ctx, len(large), largeTickets...) {
		before := largeAt[i] - len(all)
		all, small = append(append(all, small[:before]...), reading), small[before:]
	}
	return append(all, small...)
}

func (b *backend) witnessRequest(w store.WitnessRequest) request {
	r := request{script: witnessScript, key: b.keys.Entry(w.Cache, w.Key)}
	arg := append(appendMillis(make([]byte, 0, 10), w.TTL), flag(w.Whole), flag(w.Late))
	r.arg = string(binary.BigEndian.AppendUint16(arg, uint16(rand.Uint32())))
	if w.Whole {
		r.replySize = b.sizes.of(r.key)
	}
	return r
}

func (b *backend) Witness(ctx context.Context, requests []store.WitnessRequest) []store.Witnessed {
	return b.StartWitness(ctx, requests)()
}

func (b *backend) StartWitness(ctx context.Context, requests []store.WitnessRequest) func() []store.Witnessed {
	kind := scriptLane
	if slices.ContainsFunc(requests, func(r store.WitnessRequest) bool { return r.Whole }) {
		kind = entryLane
	}
	hosted, tickets := b.Traits().Hosted, b.submit(ctx, kind, lists.Map(requests, b.witnessRequest), nil)
	return func() []store.Witnessed { return b.collectWitnesses(ctx, requests, tickets, hosted) }
}

func (b *backend) collectWitnesses(ctx context.Context, requests []store.WitnessRequest, tickets []ticket, hosted bool) []store.Witnessed {
	answers := make([]store.Witnessed, len(requests))
	collect(ctx, tickets, func(i int, r reply, now entry.Time) {
		a := &answers[i]
		if a.Reading = (store.Reading{Data: bytesOf(r.body), Now: now, Err: r.err}); r.err != nil {
			return
		}
		if len(r.body) >= largeEntry {
			b.sizes.note(b.keys.Entry(requests[i].Cache, requests[i].Key), len(r.body))
		}
		a.Describe(b.cfg.MarkerTTL)
		clock, history, _ := strings.Cut(r.head, " ")
		age := a.Witness.Age(number(clock))
		age -= age / 100 // the two clocks may run at slightly different rates
		if hosted {
			age -= 2 * clockGrain
		}
		a.Since = mono.Now().Add(-age)
		// On a hosted service the client publishes, after its script has run. A notice can then come at any later time.
		a.Followed = requests[i].Late && !hosted && b.view.Load().hasPrimary(history)
	})
	return answers
}

// CatchUp pings every link, since a slot may have moved. Its caller holds a loaded value and has just heard from the
// server, so it soon gives up on a link that is silent: that costs one more load, where waiting would fail reads.
func (b *backend) CatchUp(ctx context.Context) bool {
	asked, v := mono.Now(), b.view.Load()
	var farthest time.Duration
	for n := range v.histories {
		farthest = max(farthest, time.Duration(n.pace.roundTrip.Load()))
	}
	patience := b.cfg.Timeout/5 + 2*farthest
	if !b.following.Load() {
		b.follow(patience)
		return false
	}
	for n := range v.histories {
		async.Nudge(n.ping)
	}
	if asked.Sub(v.ponged) > pingInterval+b.cfg.Timeout+2*farthest {
		return false // an earlier ping is overdue
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for v.ponged <= asked {
		if v.ponged == 0 || !v.available {
			return false
		}
		select {
		case <-v.replaced:
			v = b.view.Load()
		case <-ctx.Done():
			return b.view.Load().ponged > asked // after a pause of the process, both may be ready
		}
	}
	return true
}
