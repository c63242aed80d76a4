package chaos

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/testing/checker"
)

const (
	// pulse is how often a worker looks whether it is running.
	pulse = 2 * time.Millisecond
	// noticeable is the shortest stall or silence that is recorded.
	noticeable = 3 * time.Millisecond
	// forgotten ends the silence of a server that the client has stopped asking.
	forgotten = 2 * time.Second
)

// A kind is one of the things that a worker times.
type kind int

const (
	loads kind = iota
	waits
	nestings
	stalls
	silences
	exchanges
	kinds
)

type timings [kinds][]checker.Load

// A page is what a worker has noted since the page before.
type page struct {
	Written checker.Time
	Writes  []checker.Write
	Calls   []checker.Call
	// Failed reads are kept here, so that a kill can't leave one on tape without its cause.
	Failed []checker.Read
	// Open are the timings that had not ended, up to the time of writing. A later page has them again.
	Ended, Open timings
}

type timing struct {
	kind
	checker.Load
}

// A journal is a worker's record of all but its answered reads. It measures what holds the worker up, since a busy
// machine does harm that no one has planned.
type journal struct {
	process int
	epoch   epoch

	mu      sync.Mutex
	page    page
	open    map[*timing]bool
	servers map[string]*server
	running checker.Time // when the process was last seen to be
}

func newJournal(j job) *journal {
	return &journal{process: j.Process, epoch: j.Epoch, open: map[*timing]bool{}, servers: map[string]*server{}, running: j.Epoch.now()}
}

func (j *journal) note(change func(*page)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.page)
}

// begin times something from l.Began until done is called.
func (j *journal) begin(k kind, l checker.Load) (done func(failed bool)) {
	l.Process = j.process
	t := &timing{k, l}
	j.note(func(*page) { j.open[t] = true })
	return func(failed bool) {
		l.Ended, l.Failed = j.epoch.now(), failed
		j.note(func(p *page) {
			delete(j.open, t)
			p.Ended[k] = append(p.Ended[k], l)
		})
	}
}

func (j *journal) addPause(to *timings, k kind, began, ended checker.Time) {
	if ended-began >= noticeable {
		to[k] = append(to[k], checker.Load{Process: j.process, Span: checker.Span{Began: began, Ended: ended}})
	}
}

// turnPage returns the page, and starts another.
func (j *journal) turnPage() page {
	j.mu.Lock()
	defer j.mu.Unlock()
	p := j.page
	j.page, p.Written = page{}, j.epoch.now()
	for t := range j.open {
		t.Ended = p.Written
		p.Open[t.kind] = append(p.Open[t.kind], t.Load)
	}
	j.addPause(&p.Open, stalls, j.running+pulse, p.Written)
	for _, s := range j.servers {
		if s.owed != 0 {
			j.addPause(&p.Open, silences, s.owed, min(p.Written, s.asked+forgotten))
		}
	}
	return p
}

// watchStalls records by how much each of its sleeps is overdue, whether a signal stopped the process or it had no CPU.
func (j *journal) watchStalls(ctx context.Context) {
	for mono.Sleep(ctx, pulse) == nil {
		j.note(func(p *page) {
			now := j.epoch.now()
			j.addPause(&p.Ended, stalls, j.running+pulse, now)
			j.running = now
		})
	}
}

// A server is one Redis, as all of a worker's connections to it find it.
type server struct {
	*journal
	owed  checker.Time // since when it has been asked and has sent nothing; or zero
	asked checker.Time // last
}

func (j *journal) server(addr string) (s *server) {
	j.note(func(*page) {
		if s = j.servers[addr]; s == nil {
			s = &server{journal: j}
			j.servers[addr] = s
		}
	})
	return s
}

func (s *server) ask() {
	s.note(func(p *page) {
		now := s.epoch.now()
		if now > s.asked+forgotten {
			s.endSilence(p, now)
		}
		if s.asked = now; s.owed == 0 {
			s.owed = now
		}
	})
}

func (s *server) endSilence(p *page, now checker.Time) {
	if s.owed != 0 {
		s.addPause(&p.Ended, silences, s.owed, min(now, s.asked+forgotten))
		s.owed = 0
	}
}

// dial returns a connection that tells the journal of its requests and replies.
func (j *journal) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	s := j.server(addr)
	s.ask()
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &watchedConn{TCPConn: conn.(*net.TCPConn), server: s}, nil
}

type watchedConn struct {
	*net.TCPConn
	server *server
	sent   atomic.Int64 // when the request that awaits its reply was; or zero
}

func (c *watchedConn) Write(data []byte) (int, error) {
	c.server.ask()
	c.sent.CompareAndSwap(0, int64(c.server.epoch.now()))
	return c.TCPConn.Write(data)
}

func (c *watchedConn) Read(data []byte) (int, error) {
	n, err := c.TCPConn.Read(data)
	if n > 0 {
		c.server.note(func(p *page) {
			now := c.server.epoch.now()
			c.server.endSilence(p, now)
			if sent := checker.Time(c.sent.Swap(0)); sent != 0 && now-sent >= slowRoundTrip {
				c.server.addPause(&p.Ended, exchanges, sent, now)
			}
		})
	}
	return n, err
}

type (
	keysKey  struct{}
	beganKey struct{}
)

// forKeys lets the hooks tell which keys a flight is for.
func forKeys(ctx context.Context, keys ...int) context.Context {
	return context.WithValue(ctx, keysKey{}, keys)
}

func (j *journal) onWait(ctx context.Context, cache int) (done func()) {
	keys, _ := ctx.Value(keysKey{}).([]int)
	ended := j.begin(waits, checker.Load{Cache: cache, Keys: keys, Span: checker.Span{Began: j.epoch.now()}})
	return func() { ended(false) }
}

// onLoad starts a load's time before its loader is called, since a strict cache first tries its lock, in the same slot.
func (j *journal) onLoad(ctx context.Context, _ seawall.LoadInfo) (context.Context, func(error)) {
	return context.WithValue(ctx, beganKey{}, j.epoch.now()), func(error) {}
}

func loadBegan(ctx context.Context) checker.Time { return ctx.Value(beganKey{}).(checker.Time) }
