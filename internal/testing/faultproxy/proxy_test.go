package faultproxy_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/seawall-go/seawall/internal/testing/faultproxy"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await[T any](t *testing.T, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(patience):
		t.Fatal("timed out")
		panic("unreachable")
	}
}

// echo starts a server that returns each line, and reports the lines that it got.
func echo(t *testing.T) (addr string, received chan string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	received = make(chan string, 100)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					received <- lines.Text()
					_, _ = io.WriteString(conn, lines.Text()+"\n")
				}
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return listener.Addr().String(), received
}

func proxied(t *testing.T) (*faultproxy.Proxy, chan string) {
	addr, received := echo(t)
	p, err := faultproxy.Start(addr)
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p, received
}

type client struct {
	net.Conn
	t *testing.T
}

func dial(t *testing.T, p *faultproxy.Proxy) client {
	t.Helper()
	conn, err := net.Dial("tcp", p.Addr())
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return client{conn, t}
}

func (c client) send(text string) {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	must(c.t, err)
}

func (c client) read(n int, wait time.Duration) (string, error) {
	must(c.t, c.SetReadDeadline(time.Now().Add(wait)))
	buf := make([]byte, n)
	n, err := io.ReadFull(c, buf)
	return string(buf[:n]), err
}

func (c client) expect(want string) {
	c.t.Helper()
	if got, err := c.read(len(want), patience); got != want {
		c.t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func (c client) roundTrip(line string) {
	c.t.Helper()
	c.send(line + "\n")
	c.expect(line + "\n")
}

func (c client) expectSilence() {
	c.t.Helper()
	if got, err := c.read(1, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got %q, %v; want silence", got, err)
	}
}

func (c client) expectClosed() {
	c.t.Helper()
	if got, err := c.read(1, patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got %q, %v; want a closed connection", got, err)
	}
}

func expectReceived(t *testing.T, received chan string, lines ...string) {
	t.Helper()
	for _, want := range lines {
		if got := await(t, received); got != want {
			t.Fatalf("the server got %q, want %q", got, want)
		}
	}
}

func TestCutDropsOldAndNewConnections(t *testing.T) {
	p, _ := proxied(t)
	old := dial(t, p)
	old.roundTrip("a")
	p.Cut()
	old.expectClosed()
	if conn, err := net.Dial("tcp", p.Addr()); err == nil { // the reset may beat Dial's return
		defer conn.Close()
		client{conn, t}.expectClosed()
	}
	p.Restore()
	dial(t, p).roundTrip("b")
}

func TestHangHoldsBytesUntilRestore(t *testing.T) {
	p, _ := proxied(t)
	old := dial(t, p)
	old.roundTrip("a")
	p.Hang()
	clients := []client{old, dial(t, p)}
	for _, c := range clients {
		c.send("b\n")
		c.expectSilence()
	}
	p.Restore()
	for _, c := range clients {
		c.expect("b\n")
	}
}

func TestCloseEndsHeldConnections(t *testing.T) {
	p, _ := proxied(t)
	trap, held := p.HoldRequest(faultproxy.Text("a")), dial(t, p)
	held.send("a\n")
	await(t, trap.Sprung())
	p.Hang()
	hung := dial(t, p)
	must(t, p.Close())
	held.expectClosed()
	hung.expectClosed()
}

func TestSetTargetMovesOnlyNewConnections(t *testing.T) {
	other, second := echo(t)
	p, first := proxied(t)
	old := dial(t, p)
	old.roundTrip("a")
	p.SetTarget(other)
	old.roundTrip("b")
	dial(t, p).roundTrip("c")
	expectReceived(t, first, "a", "b")
	expectReceived(t, second, "c")
	p.DropConnections()
	old.expectClosed()
}

func TestDropReplyForwardsTheRequestOnce(t *testing.T) {
	p, received := proxied(t)
	p.DropReply(faultproxy.Commit)
	c := dial(t, p)
	c.roundTrip("BEGIN READ COMMITTED")
	c.send("commit\n")
	c.expectClosed()
	expectReceived(t, received, "BEGIN READ COMMITTED", "commit")
	dial(t, p).roundTrip("commit")
}

func TestDropRequestMatchesAcrossReads(t *testing.T) {
	p, received := proxied(t)
	p.DropRequest(faultproxy.Text("fill"))
	c := dial(t, p)
	c.send("a\nFI")
	c.expect("a\n")
	c.send("LL\n")
	c.expectClosed()
	expectReceived(t, received, "a", "FI")
}

func TestTrapIgnoresRequestsFromBeforeIt(t *testing.T) {
	p, _ := proxied(t)
	c := dial(t, p)
	c.roundTrip("commit")
	p.DropRequest(faultproxy.Commit)
	c.roundTrip("a")
}

func TestHeldRequestArrivesAfterItsSenderHasGone(t *testing.T) {
	p, received := proxied(t)
	trap, c := p.HoldRequest(faultproxy.Text("late")), dial(t, p)
	c.send("late\n")
	await(t, trap.Sprung())
	c.Close()
	dial(t, p).roundTrip("early")
	trap.Release()
	expectReceived(t, received, "early", "late")
}

func TestHeldReplyWaitsForRelease(t *testing.T) {
	p, received := proxied(t)
	trap, c := p.HoldReply(faultproxy.Text("a")), dial(t, p)
	c.send("a\n")
	await(t, trap.Sprung())
	expectReceived(t, received, "a")
	c.expectSilence()
	trap.Release()
	c.expect("a\n")
}

func TestSilenceHoldsOnlySubscribers(t *testing.T) {
	p, _ := proxied(t)
	earlier, later, other := dial(t, p), dial(t, p), dial(t, p)
	earlier.send("$9\r\nsubscribe\r\n")
	earlier.expect("$9\nsubscribe\n")

	trap := p.Silence(faultproxy.Subscribe)
	earlier.send("ping\n")
	later.send("$9\r\nSUBSCRIBE\r\n")
	earlier.expectSilence()
	later.expectSilence()
	other.roundTrip("get")

	trap.Release()
	earlier.expect("ping\n")
	later.expect("$9\nSUBSCRIBE\n")
}

func TestHookDiscardsUntilRemoved(t *testing.T) {
	p, _ := proxied(t)
	discarded := make(chan string, 1)
	remove := p.Intercept(func(_ context.Context, chunk faultproxy.Chunk) faultproxy.Verdict {
		discarded <- string(chunk.Data)
		return faultproxy.Discard
	})
	c := dial(t, p)
	c.send("a")
	expectReceived(t, discarded, "a")
	remove()
	c.roundTrip("b")
}

func TestSlowLinkTakesAtLeastItsRoundTripAndItsBytes(t *testing.T) {
	p, _ := proxied(t)
	p.Slow(40*time.Millisecond, 8e6)
	c := dial(t, p)
	for line, least := range map[string]time.Duration{"x": 40 * time.Millisecond, strings.Repeat("x", 30_000): 100 * time.Millisecond} {
		began := time.Now()
		c.roundTrip(line)
		if took := time.Since(began); took < least {
			t.Errorf("%d bytes came back in %v, want at least %v", len(line), took, least)
		}
	}
}
