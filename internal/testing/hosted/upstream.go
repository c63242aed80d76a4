package hosted

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"slices"
)

var (
	plainReads = commands("EXISTS,GET,GETRANGE,HGET,HGETALL,HMGET,MGET,PTTL,STRLEN,TTL,TYPE")
	writes     = commands("DEL,EVAL,EVALSHA,HSET,SET,UNLINK")
)

// An upstream is a session's connection to a server.
type upstream struct {
	ctx   context.Context // ends with the connection
	close context.CancelFunc
	conn  net.Conn
	in    *bufio.Reader
	out   bytes.Buffer // queued commands
}

func (u *upstream) send(args ...string) error {
	_, err := io.WriteString(u.conn, bulks(args...).raw)
	return err
}

func (u *upstream) exchange(args ...string) (frame, error) {
	if err := u.send(args...); err != nil {
		return frame{}, err
	}
	return readFrame(u.in)
}

// connect opens a connection that lasts as long as the session and the server's life.
func (c *session) connect(life context.Context, addr string, setup [][]string) (*upstream, error) {
	conn, err := new(net.Dialer).DialContext(c.ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	u := &upstream{conn: conn, in: bufio.NewReader(conn)}
	u.ctx, u.close = context.WithCancel(c.ctx)
	stop := context.AfterFunc(life, func() {
		if u.close(); !c.HidesFailover {
			c.hangUp()
		}
	})
	context.AfterFunc(u.ctx, func() {
		stop()
		conn.Close()
	})
	for _, args := range setup {
		if _, err := u.exchange(args...); err != nil {
			u.close()
			return nil, err
		}
	}
	return u, nil
}

// A queued command travels with the rest of its pipeline, which spares a round trip for each.
type queued struct {
	reply int // its index in the session's replies
	shard *Shard
	addr  string
	args  []string
	via   *upstream
}

// enqueue is forward, but may leave the reply to flush.
func (c *session) enqueue(index int, args []string) frame {
	shard := c.Shards[index]
	addr := c.serverFor(shard, args[0])
	u := c.upstreams[addr]
	if u == nil || u.ctx.Err() != nil {
		c.flush()
		return c.run(shard, addr, args)
	}
	u.out.WriteString(bulks(args...).raw)
	c.queue = append(c.queue, queued{len(c.replies), shard, addr, args, u})
	return frame{}
}

func (c *session) flush() {
	for _, u := range c.upstreams {
		_, _ = u.out.WriteTo(u.conn) // reading the replies finds out
	}
	var failed []queued
	for _, q := range c.queue {
		var err error
		if c.replies[q.reply], err = readFrame(q.via.in); err != nil {
			q.via.close()
			failed = append(failed, q)
		}
	}
	c.queue = c.queue[:0]
	for _, q := range failed {
		c.replies[q.reply] = c.run(q.shard, q.addr, q.args)
	}
}

// forward runs a command on a shard.
func (c *session) forward(index int, args []string) frame {
	c.flush()
	return c.run(c.Shards[index], c.serverFor(c.Shards[index], args[0]), args)
}

func (c *session) serverFor(shard *Shard, name string) (addr string) {
	if c.toReplica(name) {
		return shard.replica.Addr
	}
	return shard.Server.Addr
}

// run waits for a reply. If the shard is down, it does what the service does in a failover.
func (c *session) run(shard *Shard, addr string, args []string) frame {
	for c.ctx.Err() == nil {
		life, back := shard.state()
		switch {
		case back == nil:
			reply, err := c.try(life, addr, args)
			if err == nil {
				return reply
			} else if life.Err() == nil {
				c.hangUp() // the server itself ended the connection
			}
		case !c.HidesFailover:
			c.hangUp()
		case c.FailoverError != "":
			return failure(c.FailoverError)
		default:
			c.await(back)
		}
	}
	return failure("ERR the connection is closed")
}

func (c *session) await(back <-chan struct{}) {
	select {
	case <-back:
	case <-c.ctx.Done():
	}
}

func (c *session) try(life context.Context, addr string, args []string) (reply frame, err error) {
	u := c.upstreams[addr]
	if u == nil || u.ctx.Err() != nil {
		if u, err = c.connect(life, addr, c.setup); err != nil {
			return frame{}, err
		}
		c.upstreams[addr] = u
	}
	if reply, err = u.exchange(args...); err != nil {
		u.close()
	}
	return reply, err
}

func (c *session) toReplica(name string) bool {
	c.wrote = c.wrote || slices.Contains(writes, name)
	switch isRead := slices.Contains(plainReads, name); {
	case !c.Replica:
		return false
	case c.Causal:
		return (isRead || name == "SCAN") && !c.wrote
	case isRead:
		c.reads++
		return c.reads%2 == 0
	}
	return false
}
