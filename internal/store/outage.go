package store

import (
	"context"
	"errors"
)

// An Outage is the error of a server that has stopped answering, but may only be stalled. A caller who has
// no other way to an answer can wait for it.
type Outage struct {
	Cause error // matches ErrUnavailable
	// Over is closed when it is worth asking again, and GivenUp when that is no longer expected soon.
	Over, GivenUp <-chan struct{}
}

func (o *Outage) Error() string { return o.Cause.Error() }

func (o *Outage) Unwrap() error { return o.Cause }

// OutageOf returns the outage behind an error, or nil.
func OutageOf(err error) *Outage {
	outage, _ := errors.AsType[*Outage](err)
	return outage
}

// Ended returns Over. The channel of a nil outage is never ready.
func (o *Outage) Ended() <-chan struct{} {
	if o == nil {
		return nil
	}
	return o.Over
}

// HasEnded reports whether Over is closed.
func (o *Outage) HasEnded() bool {
	select {
	case <-o.Ended():
		return true
	default:
		return false
	}
}

// Await reports whether the outage ended before it was given up, and before ctx ended. o may be nil.
func (o *Outage) Await(ctx context.Context) bool {
	if o != nil {
		select {
		case <-o.Over:
		case <-o.GivenUp:
		case <-ctx.Done():
		}
	}
	return o.HasEnded() && ctx.Err() == nil
}
