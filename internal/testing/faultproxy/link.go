package faultproxy

import (
	"context"
	"net"
	"regexp"
	"sync"
)

const (
	readSize    = 32 << 10
	lookBehind  = 256     // how much of a match may lie in earlier chunks
	openingSize = 4 << 10 // how much of what a client first sent is remembered
)

// Hook decides what happens to a chunk. It may block, which holds up that
// direction of that connection, but must return once ctx is done. Hooks are
// called concurrently.
type Hook func(ctx context.Context, chunk Chunk) Verdict

// Verdict is a Hook's decision.
type Verdict int

// The verdicts.
const (
	Forward    Verdict = iota // pass the chunk on
	Discard                   // lose the chunk and keep the connection
	Disconnect                // lose the chunk and close the connection
)

// Chunk is one read from one side of a connection. It is valid only until the
// hook returns.
type Chunk struct {
	Conn  int    // numbers the connection, from 1
	Reply bool   // from the server, not from the client
	Data  []byte // empty when that side has closed

	window  []byte // Data, after the bytes that came just before it
	opening []byte // the first bytes that the client sent
}

// Matches reports whether a match of pattern ends in this chunk, even one that
// began shortly before it.
func (c Chunk) Matches(pattern *regexp.Regexp) bool {
	matches := pattern.FindAllIndex(c.window, -1)
	return len(matches) > 0 && matches[len(matches)-1][1] > len(c.window)-len(c.Data)
}

// link is a client's connection together with the proxy's own to the server.
type link struct {
	proxy  *Proxy
	id     int
	client *net.TCPConn
	wires  [2]*wire
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	opening []byte
}

func (l *link) drop() {
	l.cancel()
	l.client.Close()
}

func (l *link) run(target string) {
	defer l.drop()
	if !l.proxy.waitOutHang(l.ctx) {
		return
	}
	conn, err := new(net.Dialer).DialContext(l.ctx, "tcp", target)
	if err != nil {
		return
	}
	server := conn.(*net.TCPConn)

	var pumps sync.WaitGroup
	pumps.Go(func() {
		l.pump(l.client, server, l.wires[0], false)
		// Only half closed, so that the server still runs a delayed request.
		_ = server.CloseWrite()
	})
	pumps.Go(func() {
		l.pump(server, l.client, l.wires[1], true)
		l.drop()
	})
	<-l.ctx.Done()
	server.Close()
	pumps.Wait()
}

// pump copies one direction until it ends.
func (l *link) pump(from, peer net.Conn, over *wire, reply bool) {
	to, drain := over.carry(l.ctx, peer)
	defer drain()
	buf := make([]byte, lookBehind+readSize)
	kept := 0
	for {
		n, readErr := from.Read(buf[kept:])
		chunk := Chunk{Conn: l.id, Reply: reply, Data: buf[kept : kept+n], window: buf[:kept+n]}
		chunk.opening = l.noteOpening(chunk)

		switch l.proxy.judge(l.ctx, chunk) {
		case Forward:
			if _, err := to.Write(chunk.Data); err != nil {
				return
			}
		case Disconnect:
			l.drop()
			return
		case Discard:
		}
		if readErr != nil {
			return
		}
		kept = copy(buf, chunk.window[max(0, len(chunk.window)-lookBehind):])
	}
}

func (l *link) noteOpening(chunk Chunk) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !chunk.Reply {
		l.opening = append(l.opening, chunk.Data[:min(len(chunk.Data), openingSize-len(l.opening))]...)
	}
	return l.opening
}
