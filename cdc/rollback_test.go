package cdc_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall/cdc"
	"github.com/seawall-go/seawall/internal/relay"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// A holdAtClear is a log that keeps a consumer from going on after a clear, while it is locked.
type holdAtClear struct {
	slog.Handler
	sync.Mutex
}

func (h *holdAtClear) Enabled(context.Context, slog.Level) bool { return true }

func (h *holdAtClear) WithAttrs([]slog.Attr) slog.Handler { return h }

func (h *holdAtClear) Handle(_ context.Context, r slog.Record) error {
	if strings.Contains(r.Message, "cleared a cache") {
		h.Lock()
		defer h.Unlock()
	}
	return nil
}

func TestRollbackCostsAConsumerThatIsBehindOneClear(t *testing.T) {
	f, hold := newFixture(t, pg, pg.shared(t)), &holdAtClear{}
	consumer := f.run(must(cdc.New(f.log(), cdc.Config{Store: f.store, Mappings: []cdc.Mapping{items}, Logger: slog.New(hold)})))
	f.catchUp()

	hold.Lock()
	release := sync.OnceFunc(hold.Unlock)
	defer release()
	f.sql("TRUNCATE items")
	f.sql("INSERT INTO items SELECT id, 1 FROM generate_series(1, 20000) AS id")
	time.Sleep(15 * relay.PublishInterval) // notes of the old history queue up beside the rows
	f.redis.Kill()
	f.redis.Start()
	testserver.Eventually(t, "the rollback to be noticed", func() bool { return consumer.Stats().Rollbacks > 0 })
	release()

	f.catchUp()
	if clears := consumer.Stats().Clears; clears != 3 {
		t.Errorf("%d clears, want one each for the start, the TRUNCATE and the rollback", clears)
	}
}
