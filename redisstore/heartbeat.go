package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
)

const (
	beatInterval  = 250 * time.Millisecond
	probeInterval = 50 * time.Millisecond // between heartbeats to a server that is down

	// harmlessGap is the longest that a hosted service may be silent without that counting as a failover.
	harmlessGap = 2 * time.Second
	// clockGrain is how well the server's clock is known without TIME.
	clockGrain = time.Millisecond
	// rediscoverInterval bounds how long processes disagree about a hosted service that has been resharded.
	rediscoverInterval = 30 * time.Second
)

// A beat is what one heartbeat found.
type beat struct {
	sent, answered   mono.Instant
	clock            time.Duration // the server's, between the two
	history, lineage string
	unheeded         bool // no client of this server follows invalidations

	shards map[string]tickAnswer // what lua/tick.lua answered on a hosted service, by hash tag
}

type tickAnswer struct {
	process string // the name that the shard knows this process by
	at      int64
	name    string
}

// A pulse is the state of a node's heartbeats.
type pulse struct {
	*node
	id          string
	ticks       map[string]tickAnswer // the last that was answered, by hash tag
	unannounced string                // that key's value, as last seen
	discovered  mono.Instant
	countDenied bool // the user may not count subscribers, and asking again would only fill the ACL log
	gone        bool // this outage has been logged as more than a stall
	wasPrimary  bool
	failures    int // in a row
}

// beat keeps the breaker, the clock and the history current.
func (n *node) beat() {
	defer n.breaker.release(true)
	p := &pulse{node: n, id: rand.Text(), ticks: map[string]tickAnswer{}}
	for mono.Wait(n.ctx, n.probe, p.next()) == nil {
	}
}

// next takes one heartbeat, and returns how long to wait for the one after.
func (p *pulse) next() time.Duration {
	found, err := p.ask()
	if err == nil {
		defer p.followUp(found.history)
	}
	// A primary that turns replica still answers reads, but a client that has never shown a primary,
	// or that Sentinel steers, is meant to read replicas or is about to be moved.
	if err == nil && found.history == historyReplica && (p.client.Options().Addr == "FailoverClient" || !p.wasPrimary) {
		err = errReplica
	}
	if err != nil {
		return p.missed(err)
	}
	p.wasPrimary, p.gone, p.failures = true, false, 0
	p.told.Store(&found)
	p.breaker.answered.Store(max(found.answered, p.breaker.answered.Load()))
	// Those whom the breaker lets go must find the new history.
	p.update(func(h *health) {
		switch {
		case !h.probed || h.history == found.history:
		case found.lineage != "" && found.lineage == h.lineage && found.history != historyReplica && h.linkHistory == h.history:
			h.linkHistory = found.history // the server has only taken a new name
		default:
			async.Nudge(p.relink)
			async.Nudge(p.backend.remap)
		}
		h.beat = found
		p.backend.keepTicks(found.shards)
	})
	p.recover()
	p.update(p.markProbed)
	if !p.pace.measured() {
		return 0
	}
	return beatInterval
}

func (p *pulse) missed(err error) time.Duration {
	p.failures++
	cause := explain(err)
	if !unanswered(cause) {
		p.doubtTraits.Store(true)
	} else if p.failure() == nil && !errors.Is(err, errReplica) && (p.failures == 1 || mono.Now() < p.silentFrom(0)) {
		return probeInterval // it may be only this connection
	}
	_, opened := p.fail(cause)
	if timeout, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err); !ok || !timeout.Timeout() {
		p.breaker.release(false) // it is not stalled, but gone or unwilling
		if !opened && !p.gone && p.wasPrimary && p.ctx.Err() == nil {
			p.backend.cfg.Logger.Warn("seawall: Redis is down and not just slow, so reads no longer wait for it",
				"server", p.client.Options().Addr, "error", cause)
		}
		p.gone = true
	}
	p.update(p.markProbed)
	async.Nudge(p.backend.remap)
	return probeInterval
}

func (p *pulse) markProbed(h *health) {
	if !h.probed {
		h.probed = true
		close(p.firstProbe)
	}
}

func (p *pulse) bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeout(p.ctx, slowFactor*p.backend.cfg.Timeout+p.pace.allowance())
}

// ask returns go-redis's own errors.
func (p *pulse) ask() (found beat, err error) {
	ctx, cancel := p.bounded()
	defer cancel()
	if p.doubtTraits.Swap(false) || p.traits.Load().Hosted && mono.Now().Sub(p.discovered) > rediscoverInterval {
		if err := p.discover(ctx); err != nil {
			p.doubtTraits.Store(true)
			return found, err
		}
		p.discovered = mono.Now()
	}
	found.sent = mono.Now()
	if p.traits.Load().Hosted {
		found.clock, err = p.tick(ctx, &found)
	} else {
		found.clock, err = p.look(ctx, &found)
	}
	if err != nil {
		return found, err
	}
	found.answered = mono.Now()
	p.pace.noteBeat(found.answered.Sub(found.sent))
	p.clockOffset.Store(int64(found.clock) - int64(found.sent))
	return found, nil
}

// followUp sends a heartbeat's other requests. They come after its answer has been acted on: one that met a stall
// would otherwise hold the answer back, which would then close the breaker in the middle of that stall.
func (p *pulse) followUp(history string) {
	ctx, cancel := p.bounded()
	defer cancel()
	if history == historyReplica && p.backend.cluster == nil {
		// The address may lead to the new primary by now. go-redis drops a connection that is told
		// READONLY, which a process that only reads would never be.
		p.client.Del(ctx, p.backend.keys.Probe())
	}
	p.checkUnannounced(ctx)
}

// look asks a server that shows its own history.
func (p *pulse) look(ctx context.Context, found *beat) (clock time.Duration, err error) {
	var channel []any
	if p.backend.cluster != nil && !p.countDenied {
		channel = []any{p.backend.keys.Drop()}
	}
	cmd := p.command(ctx, heartbeatScript, 0, channel...)
	p.sendHere(ctx, cmd)
	reply, err := cmd.Result()
	if err != nil {
		return 0, err
	}
	found.history, found.lineage, found.unheeded = reply[1], reply[2], reply[3] == "0"
	p.countDenied = p.countDenied || reply[3] == ""
	return time.Duration(number(reply[0])) * time.Microsecond, nil
}

// tick runs lua/tick.lua on each shard that it can reach. The history is a digest of their names.
func (p *pulse) tick(ctx context.Context, found *beat) (clock time.Duration, err error) {
	tags, err := p.shardTags()
	if err != nil {
		return 0, err
	}
	maps.DeleteFunc(p.ticks, func(tag string, _ tickAnswer) bool { return !slices.Contains(tags, tag) }) // it may come back
	cmds := lists.Map(tags, func(tag string) redis.Cmder {
		last, known := p.ticks[tag]
		if !known {
			// A failover may have brought the shard from another address, and a newcomer would not find it.
			last = cmp.Or(p.backend.view.Load().ticks[tag], tickAnswer{process: p.id})
			p.ticks[tag] = last
		}
		record, processes := p.backend.keys.History(tag)
		return p.command(ctx, tickScript, 2, record, processes, last.process, last.at, p.harmlessGap().Milliseconds(), p.id)
	})
	p.sendHere(ctx, cmds...)
	names := sha256.New()
	found.shards = make(map[string]tickAnswer, len(tags))
	for i, cmd := range cmds {
		reply, err := cmd.(*redis.StringSliceCmd).Result()
		if err != nil {
			return 0, err
		}
		answer := tickAnswer{p.ticks[tags[i]].process, number(reply[0]) / 1000, reply[1]}
		p.ticks[tags[i]], found.shards[tags[i]] = answer, answer
		clock = max(clock, time.Duration(number(reply[0]))*time.Microsecond)
		fmt.Fprintln(names, reply[1])
	}
	found.history = fmt.Sprintf("%.12x", names.Sum(nil))
	return clock + clockGrain, nil
}

func (n *node) harmlessGap() time.Duration { return max(harmlessGap, n.backend.cfg.Timeout) }

// toldHistory is the history that scripts on a hosted service are told, behind the time on the server's clock
// from which a failover could have come and gone. The script judges that, because a proxy may hold it through one.
func (n *node) toldHistory() string {
	last := n.told.Load()
	if last == nil {
		return "0 "
	}
	return strconv.FormatInt((last.clock+n.harmlessGap()).Milliseconds(), 10) + " " + last.history
}

// leastClock returns a time that the server's clock has certainly reached.
func (b *beat) leastClock() time.Duration { return b.clock - 2*clockGrain + mono.Now().Sub(b.answered) }

var errUnannounced = errors.New("a process that invalidates may not PUBLISH")

// checkUnannounced drops all local copies if some process has invalidated without being able to say what.
func (p *pulse) checkUnannounced(ctx context.Context) {
	key := p.backend.keys.Unannounced()
	if owner, _ := p.backend.route(key); !p.backend.following.Load() || owner != p.node {
		return
	}
	cmd := redis.NewStringCmd(ctx, "get", key)
	p.send(ctx, cmd)
	if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) || cmd.Val() == p.unannounced {
		return
	}
	if cmd.Val() != "" {
		p.backend.dropAll()
	}
	if p.unannounced == "" {
		p.backend.cfg.Logger.Warn("seawall: the local tier is emptied at each invalidation; give every user the rules that `seawall acl` prints", "error", errUnannounced)
	}
	p.unannounced = cmd.Val()
}
