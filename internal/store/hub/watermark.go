package hub

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/store"
)

// Watermark returns how far one cache has been invalidated.
func (h *Hub) Watermark(ctx context.Context, source, cache string) (store.Watermark, error) {
	marks, err := h.Watermarks(ctx, source, []string{cache})
	if err != nil {
		return store.Watermark{}, err
	}
	return marks[0], nil
}

// A Follower is a cache that wants its watermark at least once in each Interval.
type Follower struct {
	Cache    string
	Interval time.Duration
	// Note is given each answer, one at a time, with when it was asked for. It must not block.
	Note func(asked mono.Instant, mark store.Watermark, err error)
}

// A poller reads one source's watermark for all its followers at once.
type poller struct {
	stop   func()
	joined chan struct{}

	mu        sync.Mutex
	followers []*Follower
}

// FollowWatermark tells f of its watermark once before it returns, and then until stop is called. A poll that is
// under way may still be passed on after that.
func (h *Hub) FollowWatermark(ctx context.Context, source string, f *Follower) (stop func()) {
	asked := mono.Now()
	mark, err := h.Watermark(ctx, source, f.Cache)
	f.Note(asked, mark, err)

	h.pollersMu.Lock()
	defer h.pollersMu.Unlock()
	p := h.pollers[source]
	if p == nil {
		p = &poller{joined: make(chan struct{}, 1), followers: []*Follower{f}}
		p.stop = async.Start(context.Background(), func(ctx context.Context) { p.run(ctx, h, source) })
		h.pollers[source] = p
	} else {
		p.add(f)
	}
	return func() {
		h.pollersMu.Lock()
		defer h.pollersMu.Unlock()
		if p.remove(f) == 0 {
			delete(h.pollers, source)
			p.stop()
		}
	}
}

func (p *poller) add(f *Follower) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.ContainsFunc(p.followers, func(other *Follower) bool { return other.Interval <= f.Interval }) {
		async.Nudge(p.joined) // the present wait is too long for it
	}
	p.followers = append(slices.Clip(p.followers), f)
}

// remove returns how many followers are left.
func (p *poller) remove(f *Follower) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.followers = lists.Filter(p.followers, func(other *Follower) bool { return other != f })
	return len(p.followers)
}

func (p *poller) run(ctx context.Context, h *Hub, source string) {
	for asked := mono.Now(); ; {
		interval := time.Hour
		for _, f := range p.list() {
			interval = min(interval, f.Interval)
		}
		// On a slow link the round trip is part of the interval.
		if mono.Wait(ctx, p.joined, max(asked.Add(interval).Sub(mono.Now()), interval/4)) != nil {
			return
		}
		followers := p.list()
		asked = mono.Now()
		marks, err := h.Watermarks(ctx, source, lists.Map(followers, func(f *Follower) string { return f.Cache }))
		if err != nil {
			marks = make([]store.Watermark, len(followers))
		}
		for i, f := range followers {
			f.Note(asked, marks[i], err)
		}
	}
}

func (p *poller) list() []*Follower {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.followers
}
