package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/entry"
)

// DefaultSource is the name of the source that caches and relays use unless told otherwise.
const DefaultSource = "default"

// MaxSecondDelete is the longest that a second delete can be delayed.
const MaxSecondDelete = time.Hour

// Errors of Sources.Publish.
var (
	ErrOtherDatabase  = errors.New("seawall: the source is bound to another database")
	ErrHistoryChanged = errors.New("seawall: the store's history changed")
)

// A History identifies an unbroken run of the store's primaries. While it stays the same, no
// acknowledged write has been rolled back. A restart or a failover starts a new one, and an old
// one does not return. A known History is at least MinHistory.
type History int64

const (
	// Unknown is the History while a primary is out of reach or is being replaced.
	Unknown History = 0
	// MinHistory leaves the small numbers free for labels of the caller's own.
	MinHistory History = 1 << 32
)

// Sources is the part of a Backend that keeps watermarks. A source is a database whose commits a
// relay turns into invalidations.
type Sources interface {
	// Survey asks every primary what it knows of a source.
	Survey(ctx context.Context, source string) (Survey, error)
	// Publish advances a source's watermark, and leaves a checkpoint on every primary.
	Publish(ctx context.Context, source string, p Publication) error
	// Watermarks returns how far each of the caches has been invalidated.
	Watermarks(ctx context.Context, source string, caches []string) ([]Watermark, error)
	// Forget removes a source's watermark, checkpoints and binding.
	Forget(ctx context.Context, source string) error
}

// A Survey is the state of the store as a relay needs it.
type Survey struct {
	History History // never Unknown: that is an error
	// Earlier lists histories that History only continues: a primary took a new name, and lost nothing.
	Earlier  []History
	Now      entry.Time // on the clock that the watermark is judged by
	Database string     // the identity that the source is bound to, if it is
	// Checkpoints has an element for each primary, which is zero if that primary holds none.
	Checkpoints []Checkpoint
}

// Continues reports whether the store still holds all that it acknowledged in a history.
func (s Survey) Continues(h History) bool { return h == s.History || slices.Contains(s.Earlier, h) }

// A Checkpoint is the last publication that a primary holds. Redis replicates in order, so that
// primary also holds every invalidation that History acknowledged before the publication was sent.
type Checkpoint struct {
	History  History
	Position int64 // the relay's own measure of progress
}

// A Publication states that every commit before At has been invalidated in History.
type Publication struct {
	Database string // the first publication binds the source to it
	History  History
	At       entry.Time // a Survey's Now
	// Held names the caches that the statement does not cover. Their watermarks stay where they are.
	Held     []string
	Position int64
}

// A Watermark is a source's latest statement about one cache.
type Watermark struct {
	Exists bool // some relay has published for the source
	// Valid is false if the statement was made for another history, or never covered the cache.
	Valid bool
	Age   time.Duration
	// History is the store's own, if the watermark is valid or there is none.
	History History
}
