package trial

import (
	"context"
	"slices"

	"github.com/seawall-go/seawall/internal/store"
)

// Watermark does one round of a relay's work, and reads the result as a cache would.
func (t *Trial) Watermark(ctx context.Context) error {
	survey, err := t.hub.Survey(ctx, t.Name)
	if err != nil {
		return step("reading the history", err, false)
	}
	history, err := t.invalidate(ctx, "relayed")
	if err != nil {
		return err
	}
	if history != survey.History {
		return step("invalidating", store.ErrHistoryChanged, false)
	}
	t.published = true
	checkpoint := store.Checkpoint{History: history, Position: 1}
	err = t.hub.Publish(ctx, t.Name, store.Publication{Database: t.Name, History: history, At: survey.Now, Position: checkpoint.Position})
	if err != nil {
		return step("publishing a watermark", err, false)
	}
	mark, err := t.hub.Watermark(ctx, t.Name, t.Name)
	if err := step("reading the watermark", err, mark.Valid); err != nil {
		return err
	}
	survey, err = t.hub.Survey(ctx, t.Name)
	return step("reading the checkpoints", err, slices.Equal(slices.Compact(survey.Checkpoints), []store.Checkpoint{checkpoint}))
}
