// Package faultproxy is a loopback TCP proxy that causes network faults on
// demand, so that tests and drills need not harm the server behind it.
//
// [Proxy.Cut], [Proxy.Hang], [Proxy.Restore] and [Proxy.Slow] act on the whole
// link. A [Trap] acts on one request, one reply or one kind of connection,
// and [Proxy.Intercept] takes a hook for anything else. Traps read the bytes on
// the wire, so they cannot see through TLS.
package faultproxy

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
)

// Proxy forwards connections from a free loopback port to a target. Its methods
// are safe for concurrent use.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu     sync.Mutex
	target string
	cut    bool
	closed bool
	hang   chan struct{} // non-nil while hung; closed when the hang ends
	links  map[*link]struct{}
	hooks  []*Hook  // replaced, never changed in place
	wires  [2]*wire // to the server and back; nil unless the link is slow
}

// Start returns a proxy for target, a host and port. The caller must close it.
func Start(target string) (*Proxy, error) {
	if _, _, err := net.SplitHostPort(target); err != nil {
		return nil, fmt.Errorf("faultproxy: target: %w", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	p := &Proxy{listener: listener, target: target, links: map[*link]struct{}{}}
	p.running.Go(p.accept)
	return p, nil
}

// Addr returns the host and port that clients connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close drops every connection, frees the port and waits for the proxy's
// goroutines. Later calls do nothing.
func (p *Proxy) Close() error {
	p.mu.Lock()
	first := !p.closed
	p.closed = true
	p.dropLinks()
	p.mu.Unlock()

	var err error
	if first {
		err = p.listener.Close()
	}
	p.running.Wait()
	return err
}

// Cut acts like a dead server until Restore: it drops every connection and
// resets each new one at once. The port stays bound, so nothing else can take it.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = true
	p.dropLinks()
}

// Hang acts like a stopped server until Restore: connections stay open and new
// ones are accepted, but no byte moves in either direction.
func (p *Proxy) Hang() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = false
	if p.hang == nil {
		p.hang = make(chan struct{})
	}
}

// Restore ends a Cut or a Hang. What a Hang held is delivered, even if its
// sender has given up; call DropConnections first to lose it. Traps stay set.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = false
	if p.hang != nil {
		close(p.hang)
		p.hang = nil
	}
}

// SetTarget sends new connections to addr. Open ones keep their server.
func (p *Proxy) SetTarget(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}

// DropConnections closes every open connection, and loses whatever is held for it.
func (p *Proxy) DropConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropLinks()
}

// Intercept shows all traffic to hook until remove is called. Hooks run in the
// order that they were added, up to the first that does not forward.
func (p *Proxy) Intercept(hook Hook) (remove func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hooks = append(slices.Clone(p.hooks), &hook)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.hooks = slices.DeleteFunc(slices.Clone(p.hooks), func(h *Hook) bool { return h == &hook })
	}
}

// dropLinks needs p.mu.
func (p *Proxy) dropLinks() {
	for l := range p.links {
		l.drop()
	}
}

func (p *Proxy) accept() {
	for id := 1; ; id++ {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.admit(id, client.(*net.TCPConn))
	}
}

func (p *Proxy) admit(id int, client *net.TCPConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut || p.closed {
		_ = client.SetLinger(0) // a reset, as from a port with no listener
		client.Close()
		return
	}
	l, target := &link{proxy: p, id: id, client: client, wires: p.wires}, p.target
	l.ctx, l.cancel = context.WithCancel(context.Background())
	p.links[l] = struct{}{}
	p.running.Go(func() {
		l.run(target)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	})
}

// judge runs the hooks on a chunk and then waits out any hang.
func (p *Proxy) judge(ctx context.Context, chunk Chunk) Verdict {
	p.mu.Lock()
	hooks := p.hooks
	p.mu.Unlock()
	for _, hook := range hooks {
		if verdict := (*hook)(ctx, chunk); verdict != Forward {
			return verdict
		}
	}
	if !p.waitOutHang(ctx) {
		return Disconnect
	}
	return Forward
}

// waitOutHang reports whether the connection is still wanted once no hang is on.
func (p *Proxy) waitOutHang(ctx context.Context) bool {
	p.mu.Lock()
	hang := p.hang
	p.mu.Unlock()
	if hang != nil {
		select {
		case <-hang:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
