package hosted

import "slices"

// LoseMessages makes PUBLISH succeed and reach nobody, or ends that.
func (s *Service) LoseMessages(lose bool) { s.losing.Store(lose) }

// subscribe gives each channel a connection to its shard. The replies come by way of those.
func (c *session) subscribe(channels []string) frame {
	if c.ShardedChannels && !oneSlot(channels) {
		return failure(c.CrossSlot)
	}
	for _, channel := range channels {
		if c.subscribed != nil && !c.answersPings() {
			_ = c.subscribed.send("SUBSCRIBE", channel) // its reader finds out
			continue
		}
		shard, setup := c.Shards[c.channelShard(channel)], slices.Clone(c.setup)
		u, reply := c.subscribeAt(shard, channel, setup)
		c.write(reply)
		if u != nil {
			c.subscribed = u
			c.workers.Go(func() { c.passOn(u, shard, channel, setup) })
		}
	}
	return frame{}
}

// channelShard is where a channel's messages pass. Redis Cluster copies them to every node, but a script's
// go no further than its own shard here, so each endpoint keeps to that.
func (c *session) channelShard(channel string) int {
	if c.EndpointEach {
		return c.endpoint
	}
	return c.indexOf(channel)
}

// subscribeAt waits out a failover. It returns no connection if the subscription is refused.
func (c *session) subscribeAt(shard *Shard, channel string, setup [][]string) (*upstream, frame) {
	for c.ctx.Err() == nil {
		life, back := shard.state()
		if back != nil && c.HidesFailover {
			c.await(back)
			continue
		}
		u, err := c.connect(life, shard.Server.Addr, setup)
		var reply frame
		if err == nil {
			reply, err = u.exchange("SUBSCRIBE", channel)
		}
		switch {
		case err == nil && reply.failed():
			u.close()
			return nil, reply
		case err == nil:
			return u, reply
		case life.Err() == nil || !c.HidesFailover:
			c.hangUp()
		}
	}
	return nil, frame{}
}

// passOn copies messages to the client. After a hidden failover it subscribes again, and says nothing of the gap.
func (c *session) passOn(u *upstream, shard *Shard, channel string, setup [][]string) {
	defer c.hangUp()
	for u != nil {
		if message, err := readFrame(u.in); err == nil {
			c.write(message)
		} else if u.close(); c.HidesFailover {
			u, _ = c.subscribeAt(shard, channel, setup)
		} else {
			return
		}
	}
}

// answersPings reports whether a proxy answers a subscriber's PING, which then says nothing of the shards.
func (c *session) answersPings() bool { return c.HidesFailover }

func (c *session) pingSubscribed(args []string) frame {
	if c.answersPings() {
		return bulks("pong", append(args, "")[1])
	}
	_ = c.subscribed.send(args...) // its reader finds out, or passes the reply on
	return frame{}
}
