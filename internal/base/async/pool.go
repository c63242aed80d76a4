package async

import "sync"

// maxIdle is the most goroutines that a Pool keeps waiting.
const maxIdle = 128

// A Pool runs each job on a goroutine of its own, and keeps that for a later job. Starting one and growing its stack
// was a tenth of a miss's CPU time. The zero Pool is ready.
type Pool struct {
	mu     sync.Mutex
	idle   []chan task // the last has the warmest stack
	closed bool
}

// A Job is work for a Pool. A pointer with a Run method, unlike a closure, takes no allocation.
type Job interface{ Run() }

// Func makes a function a Job.
type Func func()

// Run implements Job.
func (f Func) Run() { f() }

type task struct {
	job     Job
	running *sync.WaitGroup
}

func (t task) run() {
	if t.running != nil {
		defer t.running.Done()
	}
	t.job.Run()
}

// Go never waits. The job counts in running, if that is not nil.
func (p *Pool) Go(job Job, running *sync.WaitGroup) {
	t := task{job, running}
	if running != nil {
		running.Add(1)
	}
	p.mu.Lock()
	last := len(p.idle) - 1
	if last < 0 {
		p.mu.Unlock()
		go p.serve(t)
		return
	}
	jobs := p.idle[last]
	p.idle = p.idle[:last]
	p.mu.Unlock()
	jobs <- t
}

func (p *Pool) serve(t task) {
	growStack()
	for jobs := make(chan task, 1); t.job != nil; t = <-jobs {
		if t.run(); !p.park(jobs) {
			return
		}
	}
}

func (p *Pool) park(jobs chan task) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle) >= maxIdle {
		return false
	}
	p.idle = append(p.idle, jobs)
	return true
}

// Close ends the idle goroutines, and each of the others with its job.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, jobs := range p.idle {
		close(jobs)
	}
	p.idle, p.closed = nil, true
}

// growStack takes one step where the runtime would double the stack several times, copying every frame each time.
//
//go:noinline
func growStack() {
	var frame [10 << 10]byte // which takes a stack of 16 KiB, the largest that the runtime keeps at hand
	use(frame[:])
}

//go:noinline
func use([]byte) {}
