package gate

import (
	"cmp"
	"container/list"
	"context"
	"time"

	"github.com/seawall-go/seawall/internal/base/mono"
)

// A queue whose limits were not set is long for a burst, which the database will clear, and short once it is
// plain that the database won't: the overload lasts, or the calls hang.
const (
	burstQueue = 50_000
	burstWait  = 30 * time.Second
	shortQueue = 1024
	// ShortWait also bounds the waits that no reader asked for.
	ShortWait = time.Second

	// An overload is lasting once arrivals have outpaced the database for lastingWindows in a row, and either
	// the backlog is longer than the callers' deadlines, taken within these bounds, or the callers are giving up.
	// It is then kept to shortBacklog.
	window                      = 500 * time.Millisecond
	lastingWindows              = 2
	leastBearable, mostBearable = 5 * time.Second, 20 * time.Second
	shortBacklog                = 100 * time.Millisecond
	// calm is how long no call must have had to wait for an overload to be forgotten.
	calm = 1500 * time.Millisecond
)

// A trend tells a burst from a lasting overload. The gate's mutex guards it.
type trend struct {
	began, lastArrival         mono.Instant  // of this window
	arrived, served, abandoned int           // in this window; arrived counts only calls that found no room
	bearable                   time.Duration // the longest of their deadlines
	outpaced                   int           // windows in a row
	pace                       pace
	overloaded                 bool
}

// A pace is how fast a busy gate serves calls. Slow calls may end in none of several windows, so a sample runs
// until as many have ended as there are slots.
type pace struct {
	rate    float64 // calls a second; at best, while the sample runs on
	served  int
	elapsed time.Duration
}

func (p pace) after(served int, elapsed time.Duration, slots int) pace {
	served, elapsed = p.served+served, p.elapsed+elapsed
	if served < slots {
		return pace{float64(slots) / elapsed.Seconds(), served, elapsed}
	}
	return pace{rate: float64(served) / elapsed.Seconds()}
}

func (t *trend) arrive(now mono.Instant, queued, slots int) {
	switch elapsed := now.Sub(t.began); {
	case now.Sub(t.lastArrival) > calm:
		*t = trend{began: now}
	case elapsed < window:
	case t.arrived <= t.served:
		*t = trend{began: now}
	default:
		pace, outpaced := t.pace.after(t.served, elapsed, slots), t.outpaced+1
		bearable := min(max(t.bearable, leastBearable), mostBearable)
		hopeless := float64(queued) > pace.rate*bearable.Seconds() || 2*t.abandoned > t.arrived-t.served
		*t = trend{began: now, outpaced: outpaced, pace: pace, overloaded: t.overloaded || outpaced >= lastingWindows && hopeless}
	}
	t.arrived++
	t.lastArrival = now
}

// ForgetOverload is for when the cause of one has gone. If it lasts all the same, it is found again.
func (g *Gate) ForgetOverload() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.trend = trend{began: mono.Now()}
}

// limits returns how many foreground calls may wait now, and for how long.
func (g *Gate) limits() (queue int, wait time.Duration) {
	switch {
	case g.trend.overloaded && g.Queue == 0 && g.Wait == 0:
		queue = max(g.Slots, int(g.trend.pace.rate*shortBacklog.Seconds()))
		if g.hanging {
			return queue, ShortWait
		}
		return queue, burstWait // a short queue of slow calls still takes its time
	case g.trend.overloaded || g.hanging:
		return cmp.Or(g.Queue, shortQueue), cmp.Or(g.Wait, ShortWait)
	}
	return cmp.Or(g.Queue, burstQueue), cmp.Or(g.Wait, burstWait)
}

// A waiter is a call in a queue.
type waiter struct {
	since   mono.Instant
	verdict chan error // nil: it has been given a slot
}

// await waits for a verdict, for at most limit if that is not zero.
func (s *Slot) await(ctx context.Context, place *list.Element, limit time.Duration) (err error) {
	g, w := s.gate, place.Value.(waiter)
	var timeout <-chan time.Time
	if limit > 0 {
		timeout = time.After(limit)
	}
	select {
	case err := <-w.verdict:
		s.began = mono.Now()
		if s.priority == Foreground {
			s.waited = s.began.Sub(w.since)
		}
		return err
	case <-timeout:
		err = g.refuse(errNoSlot)
	case <-ctx.Done():
		err = ctx.Err()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case refusal := <-w.verdict:
		if refusal == nil {
			g.release(s.priority)
		}
	default:
		g.waiting[s.priority].Remove(place)
		if s.priority == Foreground {
			g.trend.abandoned++
		}
	}
	return err
}

// noteStart is told of a call that has a timeout.
func (g *Gate) noteStart(now mono.Instant, timeout time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if timeout >= g.patience || now >= g.patienceEnds {
		g.patience, g.patienceEnds = timeout, now.Add(timeout)
	}
}

// noteTimeout is told of a call that overran. If no other has been answered since it began, and none that is
// allowed longer may yet be, the database hangs. Those who have queued through that would only wait for a
// second timeout, and are turned away.
func (s *Slot) noteTimeout(timeout time.Duration) {
	g := s.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lastAnswer > s.began || timeout < g.patience && mono.Now() < g.patienceEnds {
		return
	}
	g.hanging, g.lastOverrun = true, mono.Now()
	queue := &g.waiting[Foreground]
	for g.Wait == 0 && queue.Len() > 0 && mono.Now().Sub(queue.Front().Value.(waiter).since) >= min(ShortWait, mono.Now().Sub(s.began)/2) {
		queue.Remove(queue.Front()).(waiter).verdict <- g.refuse(errHanging)
	}
}
