package gate

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
)

// A callContext is context.WithTimeout, put off until the call first watches it. A loader that only reads caches,
// or computes, then needs no timer of its own. Once made it is the standard kind, whose children need no goroutine.
type callContext struct {
	parent context.Context
	ends   mono.Instant
	// live says that made is set, or is due to be: the timeout has passed, or the call is over.
	live atomic.Bool

	mu       sync.Mutex
	made     context.Context
	cancel   context.CancelFunc
	canceled bool
}

func (c *callContext) standard() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.made != nil {
		return c.made
	}
	if c.ends == mono.Forever || c.canceled {
		c.made, c.cancel = context.WithCancel(c.parent)
	} else {
		c.made, c.cancel = context.WithTimeout(c.parent, c.ends.Sub(mono.Now()))
	}
	if c.canceled {
		c.cancel()
	}
	c.live.Store(true)
	return c.made
}

func (c *callContext) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.canceled = true
	c.live.Store(true)
	if c.cancel != nil {
		c.cancel()
	}
}

func (c *callContext) Deadline() (time.Time, bool) { return c.standard().Deadline() }

func (c *callContext) Done() <-chan struct{} { return c.standard().Done() }

func (c *callContext) Err() error {
	if !c.live.Load() && c.parent.Err() == nil {
		return nil
	}
	return c.standard().Err()
}

func (c *callContext) Value(key any) any {
	if !c.live.Load() {
		return c.parent.Value(key)
	}
	return c.standard().Value(key)
}
