package cdc_test

import (
	"context"
	"testing"

	"github.com/seawall-go/seawall/cdc"
	"github.com/seawall-go/seawall/internal/relay/changelog"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/store/hub"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// A backloggedLog has an end that a consumer never reaches, so it publishes no watermark.
type backloggedLog struct{ changelog.Driver }

type backloggedSession struct{ changelog.Session }

func (l backloggedLog) Open(ctx context.Context, name string, tables []changelog.Table) (changelog.Session, error) {
	session, err := l.Driver.Open(ctx, name, tables)
	return backloggedSession{session}, err
}

func (backloggedSession) End(context.Context) (uint64, error) { return 1 << 62, nil }

func TestRestartBeforeTheFirstWatermarkCostsNoSecondClear(t *testing.T) {
	for name, clears := range map[string]uint64{"after a first start": 1, "after Redis has lost everything": 2} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, pg, pg.shared(t))
			awaitCheckpoint := func() {
				testserver.Eventually(t, "a checkpoint", func() bool {
					survey, err := hub.Of(f.store).Survey(t.Context(), store.DefaultSource)
					return err == nil && survey.Checkpoints[0].Position != 0
				})
			}
			log := &watchedLog{Driver: backloggedLog{changelog.Of(f.log())}}
			first := f.run(f.consumer(changelog.Seal(log), cdc.Config{}))
			awaitCheckpoint()
			if clears == 2 {
				f.redis.Kill()
				f.redis.Start()
				awaitCheckpoint()
			}
			log.stopSaves() // as if it were killed
			first.stop()
			if s, mark := first.Stats(), f.watermark(f.store); s.Clears != clears || s.Publications > 0 || mark.Valid {
				t.Fatalf("the first consumer has %+v, and the watermark is %+v", s, mark)
			}
			if s := f.start().Stats(); s.Clears > 0 {
				t.Errorf("the second consumer has %+v", s)
			}
		})
	}
}
