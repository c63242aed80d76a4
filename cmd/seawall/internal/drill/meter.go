package drill

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Figures is what one side did in the measured part of a drill. docs/drill.md defines each.
type Figures struct {
	Reads             int     `json:"reads"`
	OriginCalls       int     `json:"origin_calls"`
	PeakOrigin        int     `json:"peak_origin"`   // in front of the pools
	PeakDatabase      int     `json:"peak_database"` // behind them
	StaleReads        int     `json:"stale_reads"`
	EarlyStaleReads   int     `json:"early_stale_reads"`
	StalestMillis     float64 `json:"stalest_ms"`
	FailedReads       int     `json:"failed_reads"`
	P99Millis         float64 `json:"p99_ms"`
	OtherQueries      int     `json:"other_queries"`
	PoolWaitP99Millis float64 `json:"pool_wait_p99_ms"`
	DoubledWrites     int     `json:"doubled_writes"`

	rowsLoaded int // asked for, by all the origin calls
}

// A meter gathers Figures while it is on.
type meter struct {
	on atomic.Bool
	// early is set while invalidations may still be in the outbox, so that an old value breaks no promise.
	early atomic.Bool

	mu                   sync.Mutex
	figures              Figures
	started, connected   int // the caches' queries that are under way, and those of them with a connection
	latencies, poolWaits []time.Duration
	firstError           error // of a read
	otherError           error // the first of the other queries
}

// beginQuery counts a query from when a cache asks for it, though it may then wait for a connection.
func (m *meter) beginQuery(rows int) (end func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.figures.OriginCalls++
	m.figures.rowsLoaded += rows
	return m.raise(&m.started, &m.figures.PeakOrigin)
}

// reachDatabase counts a query while it has a connection.
func (m *meter) reachDatabase() (end func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.raise(&m.connected, &m.figures.PeakDatabase)
}

// raise needs the mutex held.
func (m *meter) raise(count, peak *int) (lower func()) {
	*count++
	*peak = max(*peak, *count)
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		*count--
	}
}

func (m *meter) countRead(a answer, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.figures.Reads++
	m.latencies = append(m.latencies, took)
	switch {
	case a.err != nil:
		m.figures.FailedReads++
		m.firstError = cmp.Or(m.firstError, a.err)
	case a.stale:
		m.figures.StaleReads++
		m.figures.StalestMillis = max(m.figures.StalestMillis, millis(a.staleFor))
		if a.replaced && m.early.Load() {
			m.figures.EarlyStaleReads++
		}
	}
}

func (m *meter) countOtherQuery(waited time.Duration, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.figures.OtherQueries++
	m.poolWaits = append(m.poolWaits, waited)
	m.otherError = cmp.Or(m.otherError, err)
}

func (m *meter) read() Figures {
	m.mu.Lock()
	defer m.mu.Unlock()
	figures := m.figures
	figures.P99Millis, figures.PoolWaitP99Millis = millis(p99(m.latencies)), millis(p99(m.poolWaits))
	return figures
}

// p99 sorts the times, and takes the nearest rank.
func p99(times []time.Duration) time.Duration {
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[(len(times)*99+99)/100-1]
}

func millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
