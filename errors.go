package seawall

import (
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/seawall-go/seawall/internal/flight"
	"github.com/seawall-go/seawall/internal/gate"
	"github.com/seawall-go/seawall/internal/keytext"
	"github.com/seawall-go/seawall/internal/store"
)

// Test for these with [errors.Is].
var (
	// ErrNotFound says that the row does not exist. A loader returns it, or sql.ErrNoRows, to say so.
	// It also matches sql.ErrNoRows and pgx.ErrNoRows, for callers that test for those.
	ErrNotFound error = notFound{}

	// ErrInvalidKey says that a key is over 1 KiB, can't be encoded, or failed Config.ValidateKey.
	ErrInvalidKey = keytext.ErrInvalid

	// ErrOverloaded says that a read was turned away to protect the origin. Retry it later.
	ErrOverloaded = gate.ErrOverloaded
	// ErrRateLimited is the ErrOverloaded of OriginConfig.MaxRate.
	ErrRateLimited = gate.ErrRateLimited
	// ErrCircuitOpen is the ErrOverloaded of OriginConfig.Breaker.
	ErrCircuitOpen = gate.ErrCircuitOpen
	// ErrWaitTimeout is the ErrOverloaded of Config.FailAfterWait.
	ErrWaitTimeout = flight.ErrWaitTimeout

	// ErrLoadTimeout says that a load overran Config.LoadTimeout. It matches context.DeadlineExceeded.
	ErrLoadTimeout = gate.ErrLoadTimeout

	// ErrReplicaBehind says that Load kept returning a version below the one given to InvalidateVersion.
	ErrReplicaBehind = flight.ErrReplicaBehind

	// ErrValueTooLarge goes to Hooks.OnError when a value over Config.MaxValueSize is returned uncached.
	ErrValueTooLarge = errors.New("seawall: value too large to cache")

	// ErrStoreUnavailable says that the store could not be reached, or refused a command. Reads
	// never fail with it: they go to the origin.
	ErrStoreUnavailable = store.ErrUnavailable

	// ErrRebuildRunning says that another caller, in any process, is rebuilding the filter.
	ErrRebuildRunning = store.ErrRebuildRunning
	// ErrRebuildLost says that the new filter was cleared, evicted or rolled back while it was built. Try again.
	ErrRebuildLost = store.ErrRebuildLost

	// ErrClosed says that the cache or its store has been closed.
	ErrClosed = store.ErrClosed
)

type notFound struct{}

func (notFound) Error() string { return "seawall: not found" }

// Is knows pgx's error by what it wraps and says, so as not to import it.
func (notFound) Is(target error) bool {
	return target == sql.ErrNoRows || errors.Is(target, sql.ErrNoRows) && target.Error() == "no rows in result set"
}

// Unshared marks a loader's error as its own caller's alone, as when that caller's credentials were refused.
// Other readers who were waiting for the load then load for themselves, and the origin's breaker does not
// count it. An absence that is marked so is not cached. The result wraps err, and is nil if err is.
func Unshared(err error) error {
	if err == nil {
		return nil
	}
	return gate.Unshared{Err: err}
}

var errNoLoader = Unshared(errors.New("seawall: the cache has no Config.Load or LoadMany, so only GetOrLoad can load a row"))

// A PanicError is a panic in a loader, or in another function of a Config that a load calls.
type PanicError struct {
	Value any    // what was passed to panic
	Stack []byte // of the goroutine that panicked
}

// Error gives the value and the stack.
func (e *PanicError) Error() string { return fmt.Sprintf("seawall: panic: %v\n\n%s", e.Value, e.Stack) }

// A BatchError lists the keys that a GetMany could not answer. Absent rows are not among them.
type BatchError[K comparable] struct {
	Failed map[K]error
}

// Error gives the number of failed keys, and the error of one of them.
func (e *BatchError[K]) Error() string {
	for _, err := range e.Failed {
		return fmt.Sprintf("seawall: %d of the batch's keys failed, among them with: %v", len(e.Failed), err)
	}
	return "seawall: no key of the batch failed"
}

// Unwrap lets [errors.Is] match the error of any failed key.
func (e *BatchError[K]) Unwrap() []error { return slices.Collect(maps.Values(e.Failed)) }

// opaque keeps an error's text but not its identity, where a wrapped ErrNotFound would be a false one.
func opaque(what string, err error) error { return errors.New(what + ": " + err.Error()) }
