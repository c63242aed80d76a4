package cdc

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/memstore"
	"github.com/seawall-go/seawall/internal/relay"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/store/hub"
)

func TestBacklogOfNotesCostsOnePublication(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := slog.New(slog.DiscardHandler)
		h := hub.New(memstore.New(1<<20, time.Second), log)
		defer h.Close()
		c := &Consumer{hub: h, relay: relay.New(relay.Config{Hub: h, Source: store.DefaultSource, Logger: log})}
		f := &follower{Consumer: c, notes: make(chan note, relay.MaxNotes)}
		for range 100 { // as during a long clear
			time.Sleep(relay.PublishInterval)
			survey, err := h.Survey(t.Context(), store.DefaultSource)
			if err != nil {
				t.Fatal(err)
			}
			f.state.History = survey.History
			f.notes <- note{at: survey.Now, history: survey.History, taken: mono.Now()}
		}
		f.savedAt = mono.Now()

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() { _ = f.deliver(ctx) }()
		synctest.Wait()
		if n := c.relay.Counters.Publications.Load(); n != 1 {
			t.Errorf("%d publications, want 1", n)
		}
		if mark, err := h.Watermark(ctx, store.DefaultSource, "item"); err != nil || !mark.Valid || mark.Age >= relay.PublishInterval {
			t.Errorf("the watermark is %+v (%v), want the last note's", mark, err)
		}
	})
}
