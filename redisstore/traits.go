package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/store"
)

// Hosted services restrict scripts, and hide shards and replicas behind one address. None says so, so
// a node finds out by trying. docs/hosted.md has their rules.

// spreadTags lead to the middle of each sixteenth of the slots, and so to each of up to sixteen even shards.
var spreadTags = []string{
	"s1900", "s1810", "s853", "s943", "s193", "s2587", "s3156", "s3046",
	"s905", "s158", "s78", "s378", "s408", "s518", "s628", "s738",
}

const (
	// maxTagSearch is enough tags to reach every one of Cluster's 16,384 slots.
	maxTagSearch = 250_000
	// replicaProbes is enough reads for one to reach a replica, if they are spread over the servers.
	replicaProbes = 8
)

var errNoSlots = errors.New("the server owns no slot")

// Traits implements store.Backend.
func (b *backend) Traits() (all store.Traits) {
	v := b.view.Load()
	for n := range v.histories {
		t := n.traits.Load()
		all.Hosted, all.Sharded, all.ReplicaReads = all.Hosted || t.Hosted, all.Sharded || t.Sharded, all.ReplicaReads || t.ReplicaReads
	}
	all.Deaf = v.deaf
	return all
}

// discover sets the node's traits, in one round trip. It returns go-redis's own errors.
func (n *node) discover(ctx context.Context) error {
	p := n.newProbes(ctx)
	cmds := append([]redis.Cmder{p.plain, p.info}, p.shards...)
	if p.single {
		cmds = append(append(cmds, p.across, p.variableKey), p.readBack...)
	}
	n.sendHere(ctx, cmds...)
	for _, cmd := range cmds {
		if unanswered(storeError(cmd.Err())) {
			return cmd.Err()
		}
	}
	t, err := p.judge()
	if err != nil {
		return err
	}
	// A replica that keeps up, or a shard that is down, can hide from one round of probes.
	before := n.traits.Load()
	t.ReplicaReads, t.Sharded = t.ReplicaReads || before.ReplicaReads, t.Sharded || before.Sharded && t.Hosted
	n.traits.Store(&t)
	if *before != t {
		n.backend.cfg.Logger.Info("seawall: Redis is a hosted service, and Seawall keeps to its rules; docs/hosted.md has the limits",
			"server", n.client.Options().Addr, "hides_failovers", t.Hosted, "hides_shards", t.Sharded, "reads_replicas", t.ReplicaReads)
	}
	return nil
}

// probes are the commands whose answers show a service's rules.
type probes struct {
	plain  *redis.StringSliceCmd // the heartbeat of a server without any
	info   *redis.StringCmd
	shards []redis.Cmder // lua/shard.lua, for each tag

	single      bool        // the client is not a cluster's. Only then are the rest sent.
	across      redis.Cmder // a script with keys in two slots
	variableKey redis.Cmder // a script that holds the first shard's key in a variable
	readBack    []redis.Cmder
}

func (n *node) newProbes(ctx context.Context) probes {
	keys := n.backend.keys
	eval := func(hash string, keys ...any) *redis.StringSliceCmd {
		return redis.NewStringSliceCmd(ctx, append([]any{"eval", sources[hash], len(keys)}, keys...)...)
	}
	tags, _ := n.ownTags(spreadTags)
	first, opposite := keys.ProbeAt(spreadTags[0]), keys.ProbeAt(spreadTags[len(spreadTags)/2])
	return probes{
		plain:       eval(heartbeatScript.hash),
		info:        redis.NewStringCmd(ctx, "info", "replication"),
		shards:      lists.Map(tags, func(tag string) redis.Cmder { return eval(shardScript.shardedHash, keys.ProbeAt(tag)) }),
		single:      n.backend.cluster == nil,
		across:      eval(shardScript.shardedHash, first, opposite),
		variableKey: eval(readScript.hash, first),
		readBack:    writeAndReadBack(ctx, keys.ProbeAt(rand.Text())),
	}
}

func (p probes) judge() (t store.Traits, err error) {
	answered := lists.Filter(p.shards, func(cmd redis.Cmder) bool { return cmd.Err() == nil })
	if p.plain.Err() != nil && (len(answered) == 0 || !ruledOut(p.plain)) {
		return t, p.plain.Err()
	}
	ids := slices.Compact(lists.Map(answered, func(cmd redis.Cmder) string { return cmd.(*redis.StringSliceCmd).Val()[0] }))
	oneSlot := len(answered) > 0 && ruledOut(p.across)
	// Tair's proxy reads a script's text. It may also answer a read from a replica, or from a cache of its own.
	readsScripts := p.single && p.shards[0].Err() == nil && ruledOut(p.variableKey)
	// A user who may not run INFO at all is told to ask for it. The application's other users may have it,
	// and all must name the history in one way.
	hidden := p.plain.Err() != nil || p.plain.Val()[1] == historyDenied && !redis.HasErrorPrefix(p.info.Err(), "NOPERM")
	// For the same reason, a Cluster of one node shows its own history to either kind of client.
	t.Hosted = hidden || readsScripts || len(ids) > 1 || oneSlot && len(answered) < len(p.shards)
	t.Sharded = oneSlot || readsScripts || len(ids) > 1 || t.Hosted && !p.single
	// A service that won't say that it is a primary may not always be one.
	t.ReplicaReads = readsScripts || p.single && missedWrite(p.readBack) || p.info.Err() == nil && !strings.Contains(p.info.Val(), "role:")
	return t, nil
}

// ruledOut reports whether a command was refused for what it is, and not for who sent it or when.
func ruledOut(cmd redis.Cmder) bool {
	return errors.Is(storeError(cmd.Err()), store.ErrRefused) && !aclDenial.MatchString(cmd.Err().Error())
}

// Inside a script, each version of Redis has its own words for NOPERM.
var aclDenial = regexp.MustCompile(`NOPERM|ACL failure in script|The user executing the script can't`)

// writeAndReadBack returns a write, reads that follow it too closely for a replica to have it, and its removal.
func writeAndReadBack(ctx context.Context, key string) []redis.Cmder {
	cmds := []redis.Cmder{redis.NewStatusCmd(ctx, "set", key, "1", "px", 10_000)}
	for range replicaProbes {
		cmds = append(cmds, redis.NewIntCmd(ctx, "strlen", key))
	}
	return append(cmds, redis.NewIntCmd(ctx, "del", key))
}

// missedWrite needs the removal to have found the key, since a full server may evict it at once.
func missedWrite(cmds []redis.Cmder) bool {
	removal := cmds[len(cmds)-1].(*redis.IntCmd)
	return cmds[0].Err() == nil && (removal.Err() != nil || removal.Val() == 1) && slices.ContainsFunc(cmds[1:1+replicaProbes], func(read redis.Cmder) bool {
		return read.Err() == nil && read.(*redis.IntCmd).Val() == 0
	})
}

// shardTags returns a hash tag for each of the shards that may be behind the node.
func (n *node) shardTags() ([]string, error) {
	if t := n.traits.Load(); t.Hosted && t.Sharded {
		return n.ownTags(spreadTags)
	}
	return n.ownTags(nil)
}

// ownTags returns those of the tags that lead to the node. If none does, it returns the first of 0, 1, ...
// that does, which a promoted replica inherits.
func (n *node) ownTags(tags []string) ([]string, error) {
	var err error
	owned := func(tag string) bool {
		if n.backend.cluster == nil {
			return true
		}
		var owner *redis.Client
		owner, err = n.backend.cluster.MasterForKey(n.ctx, "{"+tag+"}")
		return owner == n.owner
	}
	tags = lists.Filter(tags, owned)
	for i := 0; len(tags) == 0 && err == nil && i < maxTagSearch; i++ {
		if tag := strconv.Itoa(i); owned(tag) {
			return []string{tag}, nil
		}
	}
	if len(tags) == 0 && err == nil {
		err = errNoSlots
	}
	return tags, err
}

// explain turns the error of a heartbeat into the store's, with its likely cause where go-redis's text hides that.
func explain(err error) error {
	switch {
	case errors.Is(err, errReplica):
		return fmt.Errorf("%w: %w", store.ErrUnavailable, err)
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%w (%s)", unavailable(err), store.ClosedConnectionHint)
	case strings.Contains(err.Error(), "no permissions"):
		return &refusal{err.Error() + " (`seawall doctor` names the ACL rules that this server needs)"}
	case redis.HasErrorPrefix(err, "MOVED "):
		return &refusal{err.Error() + " (if the server is a Cluster, use a *redis.ClusterClient)"}
	}
	return storeError(err)
}
