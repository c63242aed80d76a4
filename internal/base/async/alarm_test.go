package async

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
)

// A bell notes when it is rung.
type bell struct {
	Alarm
	start mono.Instant
	mu    sync.Mutex
	rung  []time.Duration
}

func setBell(s *Alarms, after time.Duration) *bell {
	b := &bell{start: mono.Now()}
	s.Set(&b.Alarm, b.start.Add(after), b)
	return b
}

func (b *bell) Ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rung = append(b.rung, mono.Now().Sub(b.start))
}

func (b *bell) wasRung(t *testing.T, after ...time.Duration) {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Equal(b.rung, after) {
		t.Errorf("rung after %v, want %v", b.rung, after)
	}
}

func TestEachAlarmRingsAtItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Alarms
		late, stopped, early := setBell(&s, 9*time.Second), setBell(&s, time.Second), setBell(&s, 2*time.Second)
		if !s.Stop(&stopped.Alarm) {
			t.Error("an alarm that was not due could not be stopped")
		}
		time.Sleep(3 * time.Second)
		sooner := setBell(&s, time.Second) // than the timer is now set for
		time.Sleep(time.Minute)
		afterIdle := setBell(&s, time.Second)
		time.Sleep(time.Minute)

		stopped.wasRung(t)
		early.wasRung(t, 2*time.Second)
		sooner.wasRung(t, time.Second)
		late.wasRung(t, 9*time.Second)
		afterIdle.wasRung(t, time.Second)
		if s.Stop(&early.Alarm) {
			t.Error("Stop claims to have stopped an alarm that had rung")
		}
	})
}

func TestCloseRingsEveryAlarmOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Alarms
		due, endless := setBell(&s, time.Hour), &bell{start: mono.Now()}
		s.Set(&endless.Alarm, mono.Forever, endless)
		time.Sleep(time.Second)
		s.Close()
		late := setBell(&s, time.Hour)
		time.Sleep(2 * time.Hour)

		due.wasRung(t, time.Second)
		endless.wasRung(t, time.Second)
		late.wasRung(t, 0)
	})
}
