package redisstore

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

// maxProxiedPipeline stays under the 1,000 requests that Tair's proxy lets a connection have waiting.
const maxProxiedPipeline = 500

// A node is one primary, or one address of a service that hides its primaries.
type node struct {
	backend *backend
	owner   *redis.Client // the application's, or the cluster client's for this server
	// client shares the application's connections and hooks, but has socket timeouts of its own.
	client      *redis.Client
	ctx         context.Context // ends when the server stops being a primary, or the store closes
	cancel      context.CancelFunc
	born        mono.Instant
	traits      atomic.Pointer[store.Traits] // never nil
	doubtTraits atomic.Bool                  // they are to be found out again

	// Large values and large batches have lanes of their own, so that they hold up no small request.
	lanes, bulkLanes [laneCount]lane
	pace             pace
	breaker          breaker

	clockOffset atomic.Int64 // the server's clock less the monotonic one, never too small
	told        atomic.Pointer[beat]
	firstProbe  chan struct{} // closed when the first heartbeat has ended
	probe       chan struct{}
	relink      chan struct{}
	ping        chan struct{} // hurries the link's next one
	health      health
}

func newNode(b *backend, client *redis.Client) *node {
	n := &node{
		backend: b, owner: client, client: client.WithTimeout(slowFactor * b.cfg.Timeout), born: mono.Now(),
		firstProbe: make(chan struct{}), probe: make(chan struct{}, 1), relink: make(chan struct{}, 1), ping: make(chan struct{}, 1),
	}
	n.ctx, n.cancel = context.WithCancel(b.ctx)
	n.traits.Store(&store.Traits{})
	n.doubtTraits.Store(true)
	n.pace.connections = max(1, min(client.Options().PoolSize*4/5, maxConnections))
	_, _ = n.breaker.open(errNotProbed)
	for kind := range laneCount {
		n.lanes[kind].node, n.lanes[kind].kind = n, kind
		n.bulkLanes[kind].node, n.bulkLanes[kind].kind, n.bulkLanes[kind].bulk = n, kind, true
	}
	return n
}

// now returns the server's clock, or slightly later.
func (n *node) now() entry.Time {
	return entry.Time((time.Duration(mono.Now()) + time.Duration(n.clockOffset.Load())).Milliseconds())
}

// oneSlotEach reports whether a command's keys must all be in one slot.
func (n *node) oneSlotEach() bool { return n.backend.cluster != nil || n.traits.Load().Sharded }

// send runs commands in one round trip. It hands those for a slot that has moved to the cluster client,
// which follows redirections.
func (n *node) send(ctx context.Context, cmds ...redis.Cmder) {
	n.sendHere(ctx, cmds...)
	if cluster := n.backend.cluster; cluster != nil {
		if moved := failedWith(cmds, "MOVED ", "ASK "); len(moved) > 0 {
			process(ctx, cluster, moved)
			async.Nudge(n.backend.remap)
		}
	}
}

// sendHere is send without redirections. It repeats the commands that need a script's source.
func (n *node) sendHere(ctx context.Context, cmds ...redis.Cmder) {
	client, size := n.client, max(len(cmds), 1)
	if timeout := n.socketTimeout(); timeout != client.Options().ReadTimeout {
		client = client.WithTimeout(timeout)
	}
	if outage := n.breaker.outage.Load(); outage != nil && outage.Cause != errNotProbed { //nolint:errorlint // never wrapped
		// go-redis's retries would use up a heartbeat's time, and a refused connection would pass for a stall.
		client = client.WithTimeout(client.Options().ReadTimeout)
		client.Options().MaxRetries = 0
	}
	if n.traits.Load().Sharded {
		size = maxProxiedPipeline
	}
	for chunk := range slices.Chunk(cmds, size) {
		process(ctx, client, chunk)
		process(ctx, client, failedWith(chunk, "NOSCRIPT"))
	}
}

// failedWith returns the commands whose error has one of the prefixes, ready to be sent again.
func failedWith(cmds []redis.Cmder, prefixes ...string) (again []redis.Cmder) {
	for _, cmd := range cmds {
		for _, prefix := range prefixes {
			if err := cmd.Err(); err != nil && redis.HasErrorPrefix(err, prefix) {
				inline(cmd)
				cmd.SetErr(nil)
				again = append(again, cmd)
			}
		}
	}
	return again
}

// process leaves each command's outcome in the command.
func process(ctx context.Context, client redis.UniversalClient, cmds []redis.Cmder) {
	switch len(cmds) {
	case 0:
	case 1:
		_ = client.Process(ctx, cmds[0])
	default:
		pipe := client.Pipeline()
		_ = pipe.BatchProcess(ctx, cmds...)
		_, err := pipe.Exec(ctx)
		if err != nil && !slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return cmd.Err() != nil }) {
			// One of the application's hooks stopped the pipeline, which go-redis does not note in the commands.
			for _, cmd := range cmds {
				cmd.SetErr(err)
			}
		}
	}
}

// A refusal is an error that the server sent, as against a failure to reach it.
type refusal struct{ text string }

var missingLuaLibrary = regexp.MustCompile(`nonexistent global variable '(struct|bit)'`)

func (r *refusal) Error() string {
	if missingLuaLibrary.MatchString(r.text) {
		return store.ErrUnavailable.Error() + ": this server lacks the Lua libraries struct and bit, as miniredis does; " +
			"in tests, use package seawalltest or a real Redis"
	}
	return store.ErrUnavailable.Error() + ": Redis refused the command: " + r.text
}

func (r *refusal) Unwrap() error { return store.ErrUnavailable }

// Is matches store.ErrRefused, unless the reply is about the state of the whole server.
func (r *refusal) Is(target error) bool {
	return target == store.ErrRefused && !serverState.MatchString(r.text)
}

// Tair puts ERR before its own: "temporary failure" is its proxy's answer during a failover.
var serverState = regexp.MustCompile(`^(ERR )?(BUSY|CLUSTERDOWN|LOADING|MASTERDOWN|MISCONF|NOAUTH|NOREPLICAS|READONLY|WRONGPASS|redis temporary failure)\b`)

// storeError turns a command's error into the store's.
func storeError(err error) error {
	if err == nil {
		return nil
	}
	if _, sent := errors.AsType[redis.Error](err); sent {
		return &refusal{err.Error()}
	}
	return unavailable(err)
}

// unanswered reports whether an error of the store's is a failure to reach the server.
func unanswered(err error) bool {
	if err == nil {
		return false
	}
	_, refused := errors.AsType[*refusal](err)
	return !refused
}

// do runs commands that no reader waits for. go-redis may ignore the context while it waits on a
// socket, so they run on a goroutine that the caller can leave behind.
func (n *node) do(ctx context.Context, cmds ...redis.Cmder) error { return n.doWith(ctx, n.send, cmds) }

func (n *node) doWith(ctx context.Context, send func(context.Context, ...redis.Cmder), cmds []redis.Cmder) error {
	if err := n.admit(ctx); err != nil || len(cmds) == 0 {
		return err
	}
	sent, limit := mono.Now(), slowFactor*n.backend.cfg.Timeout+n.pace.allowance()
	sendCtx, cancel := context.WithTimeout(n.ctx, limit)
	defer cancel()
	done := make(chan struct{})
	if !n.backend.spawn(func() {
		defer close(done)
		send(sendCtx, cmds...)
	}) {
		return store.ErrClosed
	}
	select {
	case <-done:
	case <-ctx.Done():
		return ctx.Err()
	case <-sendCtx.Done():
		n.noteLateness(sent.Add(limit))
		err := unavailable(errTimeout(limit))
		if mono.Now() < n.silentFrom(sent) {
			return err
		}
		return n.trip(err)
	}
	for _, cmd := range cmds {
		if err := storeError(cmd.Err()); unanswered(err) {
			return n.trip(err)
		} else if err != nil {
			return err
		}
	}
	n.breaker.answered.Store(mono.Now())
	return nil
}

func (n *node) eval(ctx context.Context, s *script, keyCount int, operands ...any) ([]string, error) {
	replies, err := n.evalEach(ctx, s, keyCount, operands)
	if err != nil {
		return nil, err
	}
	return replies[0], nil
}

// evalEach runs a script once for each list of operands. The watermark waits on these, so one that is late is
// sent again, in case its connection has gone silent. The steps of a rebuild may simply be slow.
func (n *node) evalEach(ctx context.Context, s *script, keyCount int, calls ...[]any) (replies [][]string, err error) {
	try := func(ctx context.Context) error {
		cmds := make([]redis.Cmder, len(calls))
		for i, operands := range calls {
			cmds[i] = n.command(ctx, s, keyCount, operands...)
		}
		if err := n.do(ctx, cmds...); err != nil {
			return err
		}
		for _, cmd := range cmds {
			replies = append(replies, cmd.(*redis.StringSliceCmd).Val())
		}
		return nil
	}
	if s != filterBeginScript && s != filterBuildScript {
		hurried, cancel := context.WithTimeout(ctx, n.backend.cfg.Timeout+n.pace.allowance())
		defer cancel()
		if err := try(hurried); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return replies, err
		}
	}
	err = try(ctx)
	return replies, err
}

func errTimeout(limit time.Duration) error { return fmt.Errorf("no reply in %v", limit) }
