package redisstore

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/store/bloom"
)

// bytesOf shares the memory of a reply, which is never written to.
func bytesOf(body string) []byte {
	if body == "" {
		return nil
	}
	return unsafe.Slice(unsafe.StringData(body), len(body))
}

func appendMillis(b []byte, d time.Duration) []byte {
	ms := uint64(d.Milliseconds())
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(b, uint16(ms>>32)), uint32(ms))
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func (b *backend) Read(ctx context.Context, cache string, keys []string) []store.Reading {
	if len(keys) == 1 {
		return b.readOne(ctx, b.keys.Entry(cache, keys[0]))
	}
	requests := lists.Map(keys, func(key string) request { return b.readRequest(b.keys.Entry(cache, key)) })
	return readings(ctx, len(keys), b.submit(ctx, readLane, requests, nil)...)
}

func (b *backend) readOne(ctx context.Context, key string) []store.Reading {
	n, err := b.route(key)
	if err != nil {
		return []store.Reading{{Err: err}}
	}
	requests := []request{b.readRequest(key)}
	return readings(ctx, 1, n.enqueue(ctx, readLane, isBulk(requests), requests))
}

func (b *backend) readRequest(key string) request {
	return request{key: key, replySize: b.sizes.of(key)}
}

func readings(ctx context.Context, count int, tickets ...ticket) []store.Reading {
	all := make([]store.Reading, count)
	collect(ctx, tickets, func(i int, r reply, now entry.Time) {
		all[i] = store.Reading{Data: bytesOf(r.body), Now: now, Err: r.err}
	})
	return all
}

// claimAction stands in a claim where a settlement has its store.Action.
const claimAction = 0

// leaseRequest makes an entry's key and an argument of the given size in one allocation.
func (b *backend) leaseRequest(cache, key string, size int, appendArg func([]byte) []byte) request {
	room := b.keys.AppendEntry(make([]byte, 0, len(b.keys)+len(cache)+1+len(key)+size), cache, key)
	at, room := len(room), appendArg(room)
	both := unsafe.String(&room[0], len(room)) // which is never written to again
	return request{script: leaseScript, key: both[:at], arg: both[at:]}
}

func (b *backend) Acquire(ctx context.Context, cache string, claims []store.Claim) []store.Grant {
	requests, kind := make([]request, 0, 1), scriptLane // on the stack, since a lane copies them
	for _, c := range claims {
		if c.Waiting {
			kind = entryLane
		}
		r := b.leaseRequest(cache, c.Key, 1+len(c.Token)+4+len(c.Seen), func(arg []byte) []byte {
			arg = append(append(arg, claimAction), c.Token[:]...)
			return append(binary.BigEndian.AppendUint32(arg, uint32(flag(c.Strict))<<31|uint32(c.TTL.Milliseconds())), c.Seen[:]...)
		})
		r.replySize = b.sizes.of(r.key) // its answer may be the entry
		requests = append(requests, r)
	}
	grants := make([]store.Grant, len(claims))
	b.roundTrip(ctx, kind, requests, func(i int, r reply, _ entry.Time) {
		switch {
		case r.err != nil:
			grants[i].Err = r.err
			if refused, ok := errors.AsType[*refusal](r.err); ok && missingLuaLibrary.MatchString(refused.text) {
				b.warnLua.Do(func() { b.cfg.Logger.Error("seawall: nothing can be cached", "error", refused) }) // a read returns no error of the store's
			}
		case r.body[0] == 0:
			grants[i].Err = &refusal{r.body[1:]}
		default:
			if len(r.body) > largeEntry {
				b.sizes.note(requests[i].key, len(r.body))
			}
			now, _, _ := strings.Cut(r.head, " ")
			grants[i].Status = store.GrantStatus(r.body[0])
			grants[i].Reading = store.Reading{Data: bytesOf(r.body[1:]), Now: entry.Time(number(now))}
		}
	})
	return grants
}

func (b *backend) Settle(ctx context.Context, cache string, settlements []store.Settlement) []store.Settled {
	requests := make([]request, 0, 1)
	for i := range settlements {
		s := &settlements[i]
		r := b.leaseRequest(cache, s.Key, len(s.Lease)+9+len(s.Content.Bytes), func(arg []byte) []byte {
			arg = appendMillis(append(append(arg, byte(s.Action)), s.Lease[:]...), s.TTL)
			return append(append(arg, flag(s.KeepMarker), s.Content.Head), s.Content.Bytes...)
		})
		if s.Action == store.Fill {
			b.sizes.note(r.key, len(s.Content.Bytes))
		}
		requests = append(requests, r)
	}
	// On a quick link, sharing the claims' script call saves CPU time. On a slow one a fill must not take a claim's connection.
	kind := fillLane
	if b.RoundTrip() < slowLink && !isBulk(requests) && !b.Traits().Hosted {
		kind = scriptLane
	}
	results := make([]store.Settled, len(settlements))
	b.roundTrip(ctx, kind, requests, func(i int, r reply, _ entry.Time) {
		results[i] = store.Settled{OK: r.body == "1" || r.body == "2", Awaited: r.body == "2", Err: r.err}
		if len(r.body) > 1 {
			results[i].Err = &refusal{r.body}
		}
	})
	return results
}

func (b *backend) Invalidate(ctx context.Context, items []store.Invalidation, wantHistory bool) store.Receipt {
	requests := make([]request, 2*len(items))
	markers, adds := requests[:len(items)], requests[len(items):]
	for i, item := range items {
		digest, flags := bloom.DigestOf(item.Key), flag(wantHistory)|flag(item.KeepStrictLease)<<1
		markers[i] = request{script: invalidateScript, key: b.keys.Entry(item.Cache, item.Key), arg: string(item.Floor.Append([]byte{flags}))}
		adds[i] = request{script: filterAddScript, key: b.keys.Filter(item.Cache), arg: string(append(digest[:], flag(wantHistory)))}
	}
	v, kind := b.view.Load(), scriptLane
	if isBulk(markers) || b.Traits().Hosted {
		kind = invalidateLane
	}
	var tickets []ticket
	if b.cluster != nil || isBulk(requests) {
		tickets = b.submit(ctx, filterLane, adds, b.submit(ctx, kind, markers, nil))
	} else {
		tickets = b.submit(ctx, kind, requests, nil)
	}

	receipt := store.Receipt{History: v.history}
	disabled := map[string]reply{}
	collect(ctx, tickets, func(i int, r reply, _ entry.Time) {
		if _, refused := errors.AsType[*refusal](r.err); refused && i >= len(items) {
			state := requests[i].key
			if _, tried := disabled[state]; !tried {
				disabled[state] = b.disableFilter(ctx, v, state)
			}
			r = disabled[state]
		}
		if r.err != nil {
			if receipt.Errs == nil {
				receipt.Errs = make([]error, len(items))
			}
			receipt.Errs[i%len(items)] = r.err
		} else if !wantHistory || !v.hasPrimary(r.head) {
			receipt.History = store.Unknown
		}
	})
	return receipt
}

// disableFilter is for a filter that would not take a key: the server is full, say, or the filter's
// slot is half moved. Deleting one key works in both cases. The reply bears the history that the view
// has for the server: if that is out of date, so is the receipt's, and the relay delivers again.
func (b *backend) disableFilter(ctx context.Context, v *view, state string) reply {
	n, err := b.route(state)
	if err != nil {
		return reply{err: err}
	}
	return reply{head: v.histories[n], err: n.do(ctx, redis.NewIntCmd(ctx, "del", state))}
}
