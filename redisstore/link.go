package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/rediskeys"
	"github.com/seawall-go/seawall/internal/store"
)

const (
	pingInterval = 200 * time.Millisecond
	linkSilence  = 2 * time.Second
	// echoGap is a wait for an echo that is long enough to have turned the local tier off.
	echoGap = time.Second
	// echoCache is the name under which a link publishes to itself. No cache can have it.
	echoCache = "!echo"
)

func (b *backend) Listen(l store.Listener) {
	b.mu.Lock()
	defer b.mu.Unlock()
	listeners := append(slices.Clone(*b.listeners.Load()), l)
	b.listeners.Store(&listeners)
	b.refreshView()
}

func (b *backend) Follow() { b.follow(2 * b.cfg.Timeout) }

// follow has the links subscribe to invalidations, and waits a while for them.
func (b *backend) follow(wait time.Duration) {
	if !b.following.Swap(true) {
		for n := range b.view.Load().histories {
			async.Nudge(n.relink)
		}
	}
	b.awaitView(wait, func(v *view) bool { return v.heard != 0 || !v.available || v.deaf != nil })
}

// listen keeps a link open to the node. Every primary has one, because Cluster's bus can drop a
// message on its way to the other nodes.
func (n *node) listen() {
	for mono.Wait(n.ctx, n.firstProbe, time.Hour) == nil {
		pause := probeInterval
		if n.failure() == nil {
			l := &link{node: n, following: n.backend.following.Load(), id: rand.Text(), began: mono.Now(), subscribed: make(chan struct{}, 1)}
			if asked := l.run(); asked {
				continue
			} else if l.refused {
				pause = linkSilence
			}
		}
		if mono.Wait(n.ctx, n.relink, pause) != nil {
			return
		}
	}
}

// A link is one subscription. It is trusted only once it has heard a message of its own, since a user may be
// allowed to subscribe where nobody can publish. A proxy may answer pings by itself, so on a hosted service
// the link is trusted only up to when the last echo that it heard was sent. An echo bears the server's time,
// so any process's will do, and a link publishes one only when nobody else has.
type link struct {
	*node
	following  bool
	id         string
	subscribed chan struct{}
	refused    bool

	began     mono.Instant
	ready     atomic.Bool // it is subscribed to invalidations
	lastHeard mono.Atomic // when that echo was sent; zero until it has heard itself
}

// run lasts until the link fails, or until it is asked to start again, which it reports.
// go-redis would reconnect by itself and hide the gap, so any error ends it.
func (l *link) run() (asked bool) {
	keys := l.backend.keys
	l.update(func(v *health) { v.linkHistory = v.history })
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	sub := l.client.Subscribe(ctx)
	// One at a time, for a service that shards its channels.
	if sub.Subscribe(ctx, keys.Wake()) != nil || l.following && sub.Subscribe(ctx, keys.Drop()) != nil {
		_ = sub.Close()
		return false
	}
	defer async.Start(ctx, func(ctx context.Context) {
		defer cancel()
		l.receive(ctx, sub)
	})()
	for !asked && ctx.Err() == nil && sub.Ping(ctx, strconv.FormatInt(int64(mono.Now()), 10)) == nil {
		l.echo(ctx)
		select {
		case <-l.relink:
			asked = true
		case <-l.subscribed:
		case <-l.ping:
		case <-time.After(pingInterval):
		case <-ctx.Done():
		}
	}
	_ = sub.Close()
	return asked
}

var errNoEcho = errors.New("what is published does not reach the subscribers")

func (l *link) echo(ctx context.Context) {
	heard, keys := l.lastHeard.Load(), l.backend.keys
	if !l.ready.Load() || heard != 0 && (!l.traits.Load().Hosted || mono.Now().Sub(heard) < pingInterval) {
		return
	}
	echo := keys.Entry(echoCache, fmt.Sprint(l.id, " ", l.told.Load().leastClock().Microseconds()))
	err := l.do(ctx, redis.NewIntCmd(ctx, "publish", keys.Drop(), rediskeys.AppendNotice(nil, echo)))
	if errors.Is(err, store.ErrRefused) {
		l.setDeaf(fmt.Errorf("PUBLISH: %w", err))
	} else if err == nil && mono.Now().Sub(max(l.began, l.lastHeard.Load())) > linkSilence {
		l.setDeaf(errNoEcho)
	}
}

func (l *link) receive(ctx context.Context, sub *redis.PubSub) {
	b := l.backend
	defer l.update(func(v *health) { v.pongAt, v.provenUntil = 0, 0 })
	for {
		received, err := sub.ReceiveTimeout(ctx, linkSilence+l.pace.allowance())
		if err != nil {
			l.refused = errors.Is(storeError(err), store.ErrRefused)
			if l.refused && l.following {
				l.setDeaf(fmt.Errorf("SUBSCRIBE: %w", storeError(err)))
			}
			return
		}
		switch message := received.(type) {
		case *redis.Subscription:
			b.dropAll()
			if message.Channel == b.keys.Drop() {
				l.ready.Store(true)
				async.Nudge(l.subscribed)
			}
		case *redis.Pong:
			// The server writes in order, so all that it published before the ping has been passed on.
			if l.following {
				l.update(func(v *health) { v.pongAt = mono.Instant(number(message.Payload)) })
			}
		case *redis.Message:
			l.dispatch(message)
		}
	}
}

func (l *link) dispatch(message *redis.Message) {
	b := l.backend
	wake := message.Channel == b.keys.Wake()
	for notice := range b.keys.Notices(message.Payload) {
		if notice.Cache == echoCache {
			l.hear(notice.Key)
			continue
		}
		for _, listener := range *b.listeners.Load() {
			switch {
			case wake:
				listener.Wake(notice.Cache, notice.Key)
			case notice.Whole:
				listener.DropAll(notice.Cache)
			default:
				listener.Drop(notice.Cache, notice.Key)
			}
		}
	}
}

// hear takes an echo as proof that all that was published before it has arrived.
func (l *link) hear(echo string) {
	id, clock, _ := strings.Cut(echo, " ")
	now, last, hosted := mono.Now(), l.lastHeard.Load(), l.traits.Load().Hosted
	sent := now
	if hosted {
		sent = min(now, mono.Instant(int64(time.Duration(number(clock))*time.Microsecond)-l.clockOffset.Load()))
	}
	if id != l.id && (!hosted || last == 0) || sent <= last {
		return
	}
	if now.Sub(max(l.began, last)) > echoGap {
		l.backend.dropAll() // the echoes in between may have been lost, and invalidations with them
	}
	l.lastHeard.Store(sent)
	if !hosted {
		sent = mono.Forever
	}
	l.update(func(v *health) { v.provenUntil = sent })
	l.setDeaf(nil)
}

// setDeaf logs why the local tier can't be used, or that it can again.
func (n *node) setDeaf(cause error) {
	var before error
	n.update(func(v *health) { before, v.deaf = v.deaf, cause })
	switch log := n.backend.cfg.Logger; {
	case cause != nil && before == nil:
		log.Warn("seawall: the local tier is off, because it can't hear of invalidations, and a new dependency costs a second load; check the rules that `seawall acl` prints",
			"server", n.client.Options().Addr, "error", cause)
	case cause == nil && before != nil:
		log.Info("seawall: the local tier hears of invalidations again", "server", n.client.Options().Addr)
	}
}

func (b *backend) dropAll() {
	for _, l := range *b.listeners.Load() {
		l.DropAll("")
	}
}
