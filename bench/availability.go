package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/testing/faultproxy"
)

const (
	// budget is Seawall's default for loads at once, and so the size of plain's database pool.
	budget = 32
	// requestDeadline outlasts go-redis's own timeout, after which plain tries again.
	requestDeadline = 10 * time.Second
)

// atRate calls start so many times a second, for a time. Calls that fall due during a pause of the process are
// made up for, as requests would wait in a socket.
func atRate(perSecond int, length time.Duration, start func(i int)) {
	began := time.Now()
	for i := range max(1, int(float64(perSecond)*length.Seconds())) {
		time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		start(i)
	}
}

// traffic is reads that each have a goroutine and a deadline, as requests do.
type traffic struct {
	r              *run
	in             *instance
	running        sync.WaitGroup
	served, failed latencies
}

// read starts a read, and tells after, if that is not nil, whether it was served and how long it took.
func (t *traffic) read(id int64, after func(served bool, took time.Duration)) {
	t.running.Go(func() {
		ctx, cancel := context.WithTimeout(t.r.t.Context(), requestDeadline)
		defer cancel()
		began := time.Now()
		err := t.in.check(ctx, id)
		took := time.Since(began)
		switch {
		case errors.Is(err, errWrongValue):
			t.r.t.Error(err)
		case err != nil:
			t.failed.add(took)
		default:
			t.served.add(took)
		}
		if after != nil {
			after(err == nil, took)
		}
	})
}

func (r *run) shrunk(d time.Duration) time.Duration { return d / time.Duration(r.shrink) }

var stalls = []struct {
	name    string
	proxied bool
	cause   func(r *run, proxy *faultproxy.Proxy, read func())
}{
	{"Redis stops for 300 ms", false, stopRedis(300 * time.Millisecond)},
	{"Redis stops for 1 s", false, stopRedis(time.Second)},
	{"the application stops for 300 ms", false, func(r *run, _ *faultproxy.Proxy, _ func()) {
		stop := fmt.Sprintf("kill -STOP %[1]d; sleep %[2]f; kill -CONT %[1]d", os.Getpid(), r.shrunk(300*time.Millisecond).Seconds())
		r.must("sh", exec.CommandContext(r.t.Context(), "sh", "-c", stop).Run())
	}},
	{"one connection goes silent", true, func(r *run, proxy *faultproxy.Proxy, read func()) {
		trap := proxy.HoldReply(faultproxy.Text("get\r\n"))
		read() // in case the others have ended
		<-trap.Sprung()
		if r.shrink > 1 { // the run's timeouts are long
			time.AfterFunc(r.shrunk(time.Second), trap.Release)
		}
	}},
}

func stopRedis(length time.Duration) func(*run, *faultproxy.Proxy, func()) {
	return func(r *run, _ *faultproxy.Proxy, _ func()) {
		r.server.Pause()
		defer r.server.Resume()
		time.Sleep(r.shrunk(length))
	}
}

func (r *run) stall() {
	const perSecond, loadTime = 8000, 10 * time.Millisecond
	t := table{
		title:  "A stall",
		header: []string{"fault", "contender", "failed reads", "loads", "most at once", "p99, ms", "longest, ms"},
		note: fmt.Sprintf("%d cached reads a second for 3 s, with the fault after the first. A load takes %v, and plain has a database pool of %d.",
			perSecond, loadTime, budget),
	}
	for _, stall := range stalls {
		for _, c := range r.besidePlain() {
			proxy, err := faultproxy.Start(r.server.Addr)
			r.must("proxy", err)
			s := r.newSetup(false)
			s.pool = budget
			if stall.proxied {
				s.addr = proxy.Addr()
			}
			reads := traffic{r: r, in: r.open(c, s)}
			r.must(c.name, r.warm(reads.in, s))
			filled, peak := s.origin.loads.Load(), s.origin.takes(loadTime)
			reads.running.Go(func() {
				atRate(perSecond, r.shrunk(3*time.Second), func(int) { reads.read(firstID+rand.Int64N(int64(s.keys)), nil) })
			})
			time.Sleep(r.shrunk(time.Second))
			stall.cause(r, proxy, func() { reads.read(firstID, nil) })
			reads.running.Wait()
			proxy.Close()
			reads.in.close()
			r.figures[figure{stall.name, c.name, measureFailed}] = float64(len(reads.failed.millis))
			r.figures[figure{stall.name, c.name, measurePeak}] = float64(peak())
			t.add(stall.name, c.name, fmt.Sprint(len(reads.failed.millis)), fmt.Sprint(s.origin.loads.Load()-filled), fmt.Sprint(peak()),
				fmt.Sprintf("%.0f", reads.served.at(0.99)), fmt.Sprintf("%.0f", reads.served.at(1)))
		}
	}
	r.add(t)
}

type coldStart struct {
	keys     int
	loadTime time.Duration
}

var coldStarts = []coldStart{{2000, 5 * time.Millisecond}, {2000, 20 * time.Millisecond}, {2000, 50 * time.Millisecond}, {64, 3 * time.Second}}

func (c coldStart) String() string { return fmt.Sprintf("%d cold keys, %v loads", c.keys, c.loadTime) }

func (r *run) coldStart() {
	t := table{
		title:  "A cold start",
		header: []string{"case", "contender", "failed reads", "most loads at once", "done in, s"},
		note:   fmt.Sprintf("All keys are read at once. Plain has a database pool of %d.", budget),
	}
	for _, cold := range coldStarts {
		for _, c := range r.besidePlain() {
			s := r.newSetup(false)
			s.pool = budget
			peak := s.origin.takes(r.shrunk(cold.loadTime))
			reads := traffic{r: r, in: r.open(c, s)}
			began := time.Now()
			for i := range cold.keys / r.shrink {
				reads.read(firstID+int64(i), nil)
			}
			reads.running.Wait()
			took := time.Since(began)
			reads.in.close()
			r.figures[figure{cold.String(), c.name, measureFailed}] = float64(len(reads.failed.millis))
			t.add(cold.String(), c.name, fmt.Sprint(len(reads.failed.millis)), fmt.Sprint(peak()), fmt.Sprintf("%.2f", took.Seconds()))
		}
	}
	r.add(t)
}

func (r *run) overload() {
	const (
		loadTime = 100 * time.Millisecond
		capacity = int(budget * time.Second / loadTime)
		length   = 30 * time.Second
	)
	t := table{
		title: "Lasting overload",
		header: []string{
			"contender", "served", "their p50, ms", "failed", "their p50, ms", "memory at 10, 20 and 30 s, MB", "normal after, s",
		},
		note: fmt.Sprintf("%d misses a second for %v, ten times what %d loads of %v can serve; then %d a second. A read's deadline is %v. "+
			"Normal is when the last read began that failed or took over two loads' time.",
			10*capacity, length, budget, loadTime, capacity/2, requestDeadline),
	}
	for _, c := range r.besidePlain() {
		s := r.newSetup(false)
		s.pool = budget
		s.origin.takes(r.shrunk(loadTime))
		flood := traffic{r: r, in: r.open(c, s)}
		// With room for every time, so that the record of them is not taken for growth.
		flood.failed.millis = make([]float64, 0, 10*capacity*int(length.Seconds()))
		var (
			used     atomic.Int64
			memory   [3]float64
			lastLate latencies
		)
		for i := range memory {
			atRate(10*capacity, r.shrunk(length/3), func(int) { flood.read(firstID+used.Add(1), nil) })
			memory[i] = liveMegabytes()
		}
		calm, ended := traffic{r: r, in: flood.in}, time.Now()
		atRate(capacity/2, r.shrunk(requestDeadline+2*time.Second), func(int) {
			since := time.Since(ended)
			calm.read(firstID+used.Add(1), func(served bool, took time.Duration) {
				if !served || took > 2*loadTime {
					lastLate.add(since)
				}
			})
		})
		flood.running.Wait()
		calm.running.Wait()
		flood.in.close()
		r.figures[figure{r.row, c.name, measureP50}] = flood.failed.at(0.5)
		r.figures[figure{r.row, c.name, measureHeap}] = memory[2] / memory[0]
		r.figures[figure{r.row, c.name, measureRecovery}] = lastLate.at(1) / 1000
		t.add(c.name, fmt.Sprint(len(flood.served.millis)), fmt.Sprintf("%.0f", flood.served.at(0.5)),
			fmt.Sprint(len(flood.failed.millis)), fmt.Sprintf("%.1f", flood.failed.at(0.5)),
			fmt.Sprintf("%.0f, %.0f, %.0f", memory[0], memory[1], memory[2]), fmt.Sprintf("%.1f", lastLate.at(1)/1000))
	}
	r.add(t)
}

// liveMegabytes counts the heap and the goroutines' stacks.
func liveMegabytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc+stats.StackInuse) / 1e6
}
