package redisstore

import (
	"context"
	"fmt"
	"hash/maphash"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/entry"
)

// Requests share a lane, and so a round trip, unless one kind could hold up another.
type laneKind int

const (
	readLane       laneKind = iota
	scriptLane              // every script but those below
	entryLane               // scripts that may bring back an entry of unknown size
	fillLane                // settlements that are large, on a slow link, or take a second round trip to announce
	invalidateLane          // invalidations that are many, or take a second round trip to announce
	filterLane              // filter adds that are many; in Cluster all filter scripts, which are retried while their slot moves
	laneCount
)

// submit queues requests on the lanes of their primaries. It appends tickets in the requests' order.
func (b *backend) submit(ctx context.Context, kind laneKind, requests []request, tickets []ticket) []ticket {
	for bulk := isBulk(requests); len(requests) > 0; {
		run := requests
		if b.cluster != nil {
			run = requests[:1]
		}
		if n, err := b.route(run[0].key); err != nil {
			tickets = append(tickets, failedTicket(len(run), err))
		} else {
			tickets = append(tickets, n.enqueue(ctx, kind, bulk, run))
		}
		requests = requests[tickets[len(tickets)-1].count:]
	}
	return tickets
}

// enqueue is the lane's, behind the breaker.
func (n *node) enqueue(ctx context.Context, kind laneKind, bulk bool, requests []request) ticket {
	if err := n.admit(ctx); err != nil {
		return failedTicket(len(requests), err)
	}
	if bulk {
		return n.bulkLanes[kind].enqueue(requests)
	}
	return n.lanes[kind].enqueue(requests)
}

// collect waits for the tickets, and passes each request's reply to use, with its server's clock.
func collect(ctx context.Context, tickets []ticket, use func(i int, r reply, now entry.Time)) {
	i := 0
	for _, t := range tickets {
		var now entry.Time
		err := t.batch.wait(ctx)
		if err == nil {
			now = t.node.now()
		}
		for offset := range t.count {
			if err != nil {
				use(i, reply{err: err}, 0)
			} else {
				use(i, t.batch.replies[t.at+offset], now)
			}
			i++
		}
	}
}

func (b *batch) wait(ctx context.Context) error {
	if ctx.Done() == nil {
		<-b.done
		return b.err
	}
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// roundTrip is submit and collect.
func (b *backend) roundTrip(ctx context.Context, kind laneKind, requests []request, use func(int, reply, entry.Time)) {
	var room [1]ticket
	collect(ctx, b.submit(ctx, kind, requests, room[:0]), use)
}

// exchange sends a batch, as a rule in one round trip. It leaves the breaker to the lane.
func (n *node) exchange(ctx context.Context, kind laneKind, requests []request) []reply {
	if kind == readLane {
		return n.read(ctx, requests)
	}
	replies := n.evalAll(ctx, requests)
	n.announce(ctx, requests, replies)
	return replies
}

// read asks for each key once, however many callers want it.
func (n *node) read(ctx context.Context, all []request) (replies []reply) {
	requests, positions := distinct(all)
	switch {
	case n.traits.Load().ReplicaReads:
		replies = n.evalAll(ctx, lists.Map(requests, func(r request) request { return request{script: readScript, key: r.key} }))
	case n.oneSlotEach():
		replies = n.getEach(ctx, requests)
	default:
		replies = n.getAll(ctx, requests)
	}
	for i := range replies {
		if replies[i].err == nil {
			n.backend.sizes.note(requests[i].key, len(replies[i].body))
		}
	}
	if len(requests) == len(all) {
		return replies
	}
	return lists.Map(positions, func(i int32) reply { return replies[i] })
}

// distinct returns the first request for each key of a batch and, if that leaves any out, where each request's key is.
func distinct(all []request) (requests []request, positions []int32) {
	if len(all) == 1 {
		return all, nil
	}
	// A map here was a fortieth of a GetMany's time. Each slot is a place in requests, plus one.
	var table [4 * maxBatchKeys]uint16
	requests = all[:0]
	for i, r := range all {
		slot := maphash.String(keySeed, r.key) % uint64(len(table))
		for table[slot] != 0 && requests[table[slot]-1].key != r.key {
			slot = (slot + 1) % uint64(len(table))
		}
		switch {
		case table[slot] == 0 && positions == nil:
			requests, table[slot] = all[:i+1], uint16(i+1)
			continue
		case table[slot] == 0:
			requests, table[slot] = append(requests, r), uint16(len(requests)+1)
		case positions == nil:
			requests, positions = append(make([]request, 0, len(all)), requests...), make([]int32, i, len(all))
			for j := range positions {
				positions[j] = int32(j)
			}
		}
		positions = append(positions, int32(table[slot]-1))
	}
	return requests, positions
}

var keySeed = maphash.MakeSeed()

// getAll gives an empty body for a key that is missing or has another type.
func (n *node) getAll(ctx context.Context, requests []request) []reply {
	args := make([]any, 1+len(requests))
	args[0] = "mget"
	for i := range requests {
		args[1+i] = &requests[i].key // a pointer fits in an interface without being copied to the heap
	}
	cmd := redis.NewStringSliceCmd(ctx, args...)
	n.sendHere(ctx, cmd)
	bodies, err := n.result(cmd, len(requests))
	replies := make([]reply, len(requests))
	for i := range replies {
		if replies[i].err = err; err == nil {
			replies[i].body = bodies[i]
		}
	}
	return replies
}

// getEach is getAll where one command can't span slots.
func (n *node) getEach(ctx context.Context, requests []request) []reply {
	cmds := lists.Map(requests, func(r request) redis.Cmder { return redis.NewStringCmd(ctx, "get", r.key) })
	n.send(ctx, cmds...)
	replies := make([]reply, len(requests))
	for i, cmd := range cmds {
		body, err := cmd.(*redis.StringCmd).Result()
		if err == nil {
			replies[i].body = body
		} else if err != redis.Nil && !redis.HasErrorPrefix(err, "WRONGTYPE") { //nolint:errorlint // never wrapped
			replies[i].err = storeError(err)
		}
	}
	return replies
}

func (n *node) result(cmd *redis.StringSliceCmd, want int) ([]string, error) {
	parts, err := cmd.Result()
	switch {
	case err == nil && len(parts) != want:
		err = fmt.Errorf("a reply has %d parts in place of %d", len(parts), want)
	case err != nil && strings.Contains(strings.ToLower(err.Error()), "slot") && !n.oneSlotEach():
		n.doubtTraits.Store(true) // the service has been split into shards
	}
	return parts, storeError(err)
}
