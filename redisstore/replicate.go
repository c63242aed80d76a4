package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/seawall-go/seawall/internal/store"
)

// Replicate invalidates again, with a WAIT behind. That covers only the writes of its own connection, which also
// shows that the server that has them is the one that waits.
func (b *backend) Replicate(ctx context.Context, items []store.Invalidation) error {
	if b.cfg.StrictReplicas == 0 {
		return nil
	}
	byNode := map[*node][]request{}
	for _, item := range items {
		key := b.keys.Entry(item.Cache, item.Key)
		n, err := b.route(key)
		if err != nil {
			return err
		}
		byNode[n] = append(byNode[n], request{script: invalidateScript, key: key, arg: string([]byte{flag(false)})})
	}
	var group errgroup.Group
	for n, requests := range byNode {
		group.Go(func() error { return n.replicate(ctx, requests) })
	}
	return group.Wait()
}

func (n *node) replicate(ctx context.Context, requests []request) error {
	b := n.backend
	var scripts []redis.Cmder
	for i := range requests {
		scripts = append(scripts, n.commandFor(ctx, call{i}, requests))
	}
	newWait := func() *redis.IntCmd {
		return redis.NewIntCmd(ctx, "wait", b.cfg.StrictReplicas, b.cfg.Timeout.Milliseconds())
	}
	wait := newWait()
	// A command that go-redis sent again, or elsewhere, would not be ahead of the WAIT.
	err := n.doWith(ctx, func(ctx context.Context, cmds ...redis.Cmder) {
		process(ctx, n.client, cmds)
		for _, script := range scripts {
			if to := b.redirection(script.Err()); to != nil {
				again := newWait()
				process(ctx, to.client, append([]redis.Cmder{redis.NewStatusCmd(ctx, "asking")}, append(failedWith([]redis.Cmder{script}, "MOVED ", "ASK "), again)...))
				wait.SetVal(min(wait.Val(), again.Val()))
			}
		}
	}, append(scripts, wait))
	switch {
	case err != nil:
		return fmt.Errorf("waiting for StrictReplicas: %w", err)
	case wait.Val() < int64(b.cfg.StrictReplicas):
		return unavailable(fmt.Errorf("%d of its replicas had the invalidation after %v, and StrictReplicas is %d", wait.Val(), b.cfg.Timeout, b.cfg.StrictReplicas))
	case slices.ContainsFunc(scripts, func(cmd redis.Cmder) bool { return strings.Contains(cmd.(*redis.StringSliceCmd).Val()[1], "u") }):
		return unavailable(errors.New("the server is full, so it has sent its replicas nothing for StrictReplicas to wait for"))
	}
	return nil
}

// redirection returns the primary to which an error of Cluster's points, if any.
func (b *backend) redirection(err error) *node {
	asked, _ := redis.IsAskError(err)
	moved, _ := redis.IsMovedError(err)
	for client, n := range b.view.Load().byClient {
		if client.Options().Addr == asked+moved {
			return n
		}
	}
	return nil
}
