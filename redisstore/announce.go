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

// announce publishes what a batch's scripts could not. An invalidation that stays unannounced has failed.
func (n *node) announce(ctx context.Context, requests []request, replies []reply) {
	var drop, wake []byte
	var leaseHead string
	for i, r := range replies {
		switch request := &requests[i]; {
		case request.script == leaseScript && r.head != leaseHead:
			_, unsent, _ := strings.Cut(r.head, " ")
			wake, leaseHead = append(wake, unsent...), r.head
		case request.script == invalidateScript:
			if strings.Contains(r.body, "d") {
				drop = rediskeys.AppendNotice(drop, request.key)
			}
			if strings.Contains(r.body, "w") {
				wake = rediskeys.AppendNotice(wake, request.key)
			}
		}
	}
	if len(drop)+len(wake) == 0 {
		return
	}
	b := n.backend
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
		if requests[i].script == invalidateScript && strings.Contains(replies[i].body, "d") {
			replies[i].err = err
		}
	}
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
