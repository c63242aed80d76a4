package cdc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/seawall-go/seawall/internal/relay"
	"github.com/seawall-go/seawall/internal/relay/changelog"
	"github.com/seawall-go/seawall/internal/store"
)

// identify loads the state, and surveys the store. It fails if the source is another database's.
func (f *follower) identify(ctx context.Context) (store.Survey, error) {
	saved, err := f.session.Load(ctx)
	if err != nil {
		return store.Survey{}, err
	}
	if f.state, err = decodeState(saved); err != nil {
		return store.Survey{}, err
	}
	server, place := f.session.Place()
	if f.state.ID == "" {
		// It is not random, so that a database that has lost its state is still the same database.
		f.state.ID = changelog.IDPrefix + changelog.Digest(fmt.Sprintf("%q", []string{server, place, f.name}))
	}
	f.identity = f.state.ID + "@" + place
	survey, err := f.relay.Survey(ctx, f.identity)
	if err != nil && !errors.Is(err, ErrOtherDatabase) {
		err = errors.Join(errReported, err)
	}
	return survey, err
}

// isCopy reports whether the source is bound to this database's id, but in another place.
func (f *follower) isCopy(survey store.Survey) bool {
	return survey.Database != f.identity && relay.SameID(survey.Database, f.identity)
}

// start opens the stream, and clears every cache that the saved state does not speak for. Nothing is
// saved or published until then, so a consumer that dies halfway leaves the same work to the next.
func (f *follower) start(ctx context.Context) error {
	survey, err := f.identify(ctx)
	if err != nil && !f.isCopy(survey) {
		return err
	}
	shapes, err := f.session.Prepare(ctx)
	if err != nil {
		return err
	}
	digests, stale := f.plan.digests(shapes, f.state.Mappings)
	why := "its mapping or its table's definition changed"

	if f.state.Epoch != "" {
		if err := f.session.Resume(ctx, f.state.position()); errors.Is(err, changelog.ErrLost) {
			f.losePosition(ctx, err)
		} else if err != nil {
			return err
		}
	}
	paired := f.state.Pairing != 0 && slices.ContainsFunc(survey.Checkpoints, func(c store.Checkpoint) bool { return c.Position == f.state.Pairing })
	switch {
	case f.state.Epoch == "":
		f.cfg.Logger.Info("seawall: the consumer begins at the end of the log; on PostgreSQL, that waits for every transaction that is writing now")
		at, err := f.session.Begin(ctx)
		if err != nil {
			return err
		}
		f.state.Epoch, f.state.Offset = at.Epoch, at.Offset
		stale, why = f.plan.caches, "there is no position to resume from"
	case !survey.Continues(f.state.History):
		stale, why = f.plan.caches, "the store's history changed"
	case !paired:
		stale, why = f.plan.caches, "the store has no record of the saved position"
	}
	if len(stale) > 0 {
		if err := f.session.Settle(ctx); err != nil {
			return err
		}
		if err := f.clear(ctx, stale, why); err != nil {
			return err
		}
	}
	if !paired {
		f.state.Pairing = 1 + rand.Int64N(math.MaxInt64)
	}
	f.state.History, f.state.Mappings = survey.History, digests
	if err := f.save(ctx); err != nil {
		return err
	}
	if !paired && !f.isCopy(survey) {
		f.pair(ctx)
	}
	f.relay.Report(ctx, relay.AlertLostPosition, nil)
	return nil
}

// pair gives the store its record of the state, without a watermark. The first watermark may wait behind a long
// backlog, and a consumer that took over meanwhile would clear the caches again.
func (f *follower) pair(ctx context.Context) {
	// Every watermark leaves the same record, and so makes up for a failure.
	_ = f.hub.Publish(ctx, f.cfg.Source, store.Publication{Database: f.identity, History: f.state.History, Position: f.state.Pairing})
}

func (f *follower) losePosition(ctx context.Context, cause error) {
	f.state.Epoch, f.state.Offset = "", 0
	f.lostPositions.Add(1)
	f.relay.Report(ctx, relay.AlertLostPosition, fmt.Errorf("cdc: %w", cause))
}
