package redisstore

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/store"
)

// A batch of scripts travels as one pipeline, with as few calls as its server allows.

// A call is one run of a script. It lists the indexes of the requests that it answers.
type call []int

// evalAll answers a batch. Redis refuses a whole script for one key that it may not touch, so the entries of a
// refused call are sent again one by one.
func (n *node) evalAll(ctx context.Context, requests []request) []reply {
	calls, replies := group(requests, n.oneSlotEach()), make([]reply, len(requests))
	n.evalCalls(ctx, calls, requests, replies)
	var again []call
	for _, c := range calls {
		if len(c) > 1 && !requests[c[0]].script.onFilter() && errors.Is(replies[c[0]].err, store.ErrRefused) {
			for i := range c {
				again = append(again, c[i:i+1])
			}
		}
	}
	n.evalCalls(ctx, again, requests, replies)
	return replies
}

// group makes a call for each script on entries, or for each entry if they can't share one, and for each script on each filter.
func group(requests []request, oneSlotEach bool) (calls []call) {
	type target struct {
		script *script
		filter string
	}
	callOf := map[target]int{}
	for i, r := range requests {
		t := target{script: r.script}
		if r.script.onFilter() {
			t.filter = r.key
		} else if oneSlotEach {
			calls = append(calls, call{i})
			continue
		}
		at, ok := callOf[t]
		if !ok {
			at, callOf[t] = len(calls), len(calls)
			calls = append(calls, make(call, 0, min(len(requests)-i, 64)))
		}
		calls[at] = append(calls[at], i)
	}
	return calls
}

func (s *script) onFilter() bool { return s == filterCheckScript || s == filterAddScript }

func (n *node) evalCalls(ctx context.Context, calls []call, requests []request, replies []reply) {
	cmds := lists.Map(calls, func(c call) redis.Cmder { return n.commandFor(ctx, c, requests) })
	n.send(ctx, cmds...)
	for i, c := range calls {
		parts, err := n.result(cmds[i].(*redis.StringSliceCmd), 1+len(c))
		for at, index := range c {
			if replies[index] = (reply{err: err}); err == nil {
				replies[index].head, replies[index].body = parts[0], parts[1+at]
			}
		}
	}
}

// commandFor lays out a call's keys, then what they share, then each one's argument.
func (n *node) commandFor(ctx context.Context, c call, requests []request) *redis.StringSliceCmd {
	b, first := n.backend, requests[c[0]]
	operands := make([]any, 0, 2*len(c)+4)
	if first.script.onFilter() {
		operands = append(operands, filterKeys(first.key)...)
	} else {
		operands = append(operands, first.key) // as a string, which the cluster client routes by
		for _, i := range c[1:] {
			operands = append(operands, &requests[i].key) // a pointer fits in an interface without being copied to the heap
		}
	}
	keyCount := len(operands)
	switch first.script {
	case leaseScript:
		operands = append(operands, b.keys.Wake())
	case invalidateScript:
		operands = append(operands, b.keys.Wake(), b.keys.Drop(), b.cfg.MarkerTTL.Milliseconds(), b.view.Load().unheeded)
	}
	for _, i := range c {
		operands = append(operands, &requests[i].arg)
	}
	return n.command(ctx, first.script, keyCount, operands...)
}
