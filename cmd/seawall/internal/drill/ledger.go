package drill

import (
	"sync"
	"time"
)

// A ledger knows which versions of each row a read may return. An absent row's version is 0.
type ledger struct {
	mu       sync.Mutex
	begun    map[int64]int         // how many writes, by id
	finished map[int64][]time.Time // when each ended, by id
}

func newLedger() *ledger { return &ledger{begun: map[int64]int{}, finished: map[int64][]time.Time{}} }

func firstVersion(id int64) int64 {
	if id <= productCount {
		return 1
	}
	return 0
}

// oldest is asked before a read begins.
func (l *ledger) oldest(id int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return firstVersion(id) + int64(len(l.finished[id]))
}

// newest is asked after a read has returned.
func (l *ledger) newest(id int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return firstVersion(id) + int64(l.begun[id])
}

// replacedAt returns when the write that replaced a version ended, if one has.
func (l *ledger) replacedAt(id, version int64) (_ time.Time, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	write := version - firstVersion(id)
	if write < 0 || write >= int64(len(l.finished[id])) {
		return time.Time{}, false
	}
	return l.finished[id][write], true
}

// record runs one write of a row, and tells it the version that it makes.
func (l *ledger) record(id int64, write func(version int64) error) error {
	l.mu.Lock()
	l.begun[id]++
	l.mu.Unlock()
	err := write(l.newest(id))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finished[id] = append(l.finished[id], time.Now())
	return err
}
