package outbox

import (
	"context"
	"errors"
	"sync"

	"github.com/seawall-go/seawall"
)

// Track is for a transaction that another library begins and commits, as pgx and GORM do. write runs all of it,
// and names what it changes through the Tracker. When write has returned, Track delivers those invalidations, so
// that the caller reads its own write, and returns write's error.
func (o *Outbox) Track(ctx context.Context, write func(*Tracker) error) error {
	t := &Tracker{box: o}
	// Even after an error or a panic: the commit may have gone through, and a needless invalidation is harmless.
	defer func() { o.Deliver(ctx, t.end()...) }()
	return write(t)
}

// A Tracker collects the invalidations of one call of Track. It is safe for concurrent use.
type Tracker struct {
	box *Outbox

	mu    sync.Mutex
	refs  []seawall.Ref
	ended bool
}

// Enqueue is [Outbox.Enqueue], and also keeps the refs for Track to deliver.
func (t *Tracker) Enqueue(ctx context.Context, tx Execer, refs ...seawall.Ref) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return errors.New("outbox: Tracker.Enqueue was called after Track's function returned")
	}
	if err := t.box.Enqueue(ctx, tx, refs...); err != nil {
		return err
	}
	t.refs = append(t.refs, refs...)
	return nil
}

func (t *Tracker) end() []seawall.Ref {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	return t.refs
}
