package redisstore

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/rediskeys"
)

// The scripts that end leases and invalidate also tell the other processes. Where a script can't, the
// sender does it here, once the script has been answered.

// unannouncedTTL only has to outlast a heartbeat that is late.
const unannouncedTTL = time.Minute

func (n *node) lease(ctx context.Context, requests []request) []reply {
	replies := n.evalEntries(ctx, leaseScript, requests, n.backend.keys.Wake())
	var wake []byte
	for i, r := range replies {
		if i == 0 || r.head != replies[i-1].head {
			_, unsent, _ := strings.Cut(r.head, " ")
			wake = append(wake, unsent...)
		}
	}
	_ = n.publish(ctx, n.backend.keys.Wake(), wake) // the waiters also poll
	return replies
}

func (b *backend) invalidateOperands() []any {
	return []any{b.keys.Wake(), b.keys.Drop(), b.cfg.MarkerTTL.Milliseconds(), b.view.Load().unheeded}
}

func (n *node) invalidate(ctx context.Context, requests []request) []reply {
	b := n.backend
	replies := n.evalEntries(ctx, invalidateScript, requests, b.invalidateOperands()...)
	var drop, wake []byte
	for i, r := range replies {
		if strings.Contains(r.body, "d") {
			drop = rediskeys.AppendNotice(drop, requests[i].key)
		}
		if strings.Contains(r.body, "w") {
			wake = rediskeys.AppendNotice(wake, requests[i].key)
		}
	}
	err := n.publish(ctx, b.keys.Drop(), drop)
	_ = n.publish(ctx, b.keys.Wake(), wake) // the waiters also poll
	if err != nil && !unanswered(err) {
		n.send(ctx, b.markUnannounced(ctx))
		b.warnMute.Do(func() {
			b.cfg.Logger.Warn("seawall: invalidations reach Redis but can't be published, so they are retried and this process "+
				"does not cache their keys; give the user the rules that `seawall acl` prints", "error", err)
		})
	}
	for i := range replies {
		if strings.Contains(replies[i].body, "d") {
			replies[i].err = err
		}
	}
	return replies
}

func (n *node) publish(ctx context.Context, channel string, message []byte) error {
	if len(message) == 0 {
		return nil
	}
	cmd := redis.NewIntCmd(ctx, "publish", channel, message)
	n.send(ctx, cmd)
	return storeError(cmd.Err())
}

// markUnannounced is for a user who may not publish. It makes every local tier empty itself at its next heartbeat.
func (b *backend) markUnannounced(ctx context.Context) redis.Cmder {
	return redis.NewStatusCmd(ctx, "set", b.keys.Unannounced(), rand.Text(), "px", unannouncedTTL.Milliseconds())
}
