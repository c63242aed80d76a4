package async

import (
	"container/heap"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
)

// Alarms share one timer among deadlines that are seldom reached, such as those of a cache's loads. The timer is left
// running from one to the next, so that setting and stopping an alarm allocates nothing and leaves the scheduler
// nothing to clean up. The zero Alarms is ready.
type Alarms struct {
	mu     sync.Mutex
	set    alarmHeap
	timer  *time.Timer
	due    mono.Instant // zero unless the timer is running
	closed bool
}

// An Alarm is set once.
type Alarm struct {
	at     mono.Instant
	ringer Ringer
	place  int // in the heap, plus one; zero if it is not there
}

// A Ringer is told that its alarm is due. Ring must neither block nor use the Alarms.
type Ringer interface{ Ring() }

// Set has r rung at an instant, or at Close if that comes first.
func (s *Alarms) Set(a *Alarm, at mono.Instant, r Ringer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		r.Ring()
		return
	}
	a.at, a.ringer = at, r
	heap.Push(&s.set, a)
	s.wakeAt(at)
}

// Stop reports whether it kept the alarm from ringing. If not, Ring has returned.
func (s *Alarms) Stop(a *Alarm) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.place == 0 {
		return false
	}
	heap.Remove(&s.set, a.place-1)
	return true
}

// Close rings every alarm that is set, and any later one at once.
func (s *Alarms) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.ringUntil(mono.Forever)
	if s.timer != nil {
		s.timer.Stop()
	}
}

func (s *Alarms) wakeAt(at mono.Instant) {
	if at == mono.Forever || s.due != 0 && s.due <= at {
		return
	}
	s.due = at
	if s.timer == nil {
		s.timer = time.AfterFunc(at.Sub(mono.Now()), s.wake)
	} else {
		s.timer.Reset(at.Sub(mono.Now()))
	}
}

func (s *Alarms) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due = 0
	s.ringUntil(mono.Now())
	if len(s.set) > 0 {
		s.wakeAt(s.set[0].at)
	}
}

func (s *Alarms) ringUntil(now mono.Instant) {
	for len(s.set) > 0 && s.set[0].at <= now {
		heap.Pop(&s.set).(*Alarm).ringer.Ring()
	}
}

type alarmHeap []*Alarm

func (h *alarmHeap) Len() int { return len(*h) }

func (h *alarmHeap) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }

func (h *alarmHeap) Swap(i, j int) {
	all := *h
	all[i], all[j] = all[j], all[i]
	all[i].place, all[j].place = i+1, j+1
}

func (h *alarmHeap) Push(item any) {
	a := item.(*Alarm)
	*h = append(*h, a)
	a.place = len(*h)
}

func (h *alarmHeap) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], a.place = nil, 0
	*h = (*h)[:last]
	return a
}
