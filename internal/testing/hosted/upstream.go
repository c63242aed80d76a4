package hosted

import (
	"bufio"
	"context"
	"io"
	"net"
	"slices"
)

var (
	plainReads  = commands("EXISTS,GET,GETRANGE,HGET,HGETALL,HMGET,MGET,PTTL,STRLEN,TTL,TYPE")
	plainWrites = commands("DEL,HSET,SET,UNLINK")
)

// An upstream is a session's connection to a server.
type upstream struct {
	ctx   context.Context // ends with the connection
	close context.CancelFunc
	conn  net.Conn
	in    *bufio.Reader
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

// forward runs a command on a shard. If the shard is down, it does what the service does in a failover.
func (c *session) forward(index int, args []string) frame {
	shard := c.Shards[index]
	addr := shard.Server.Addr
	if c.toReplica(args[0]) {
		addr = shard.replica.Addr
	}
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
	c.wrote = c.wrote || slices.Contains(plainWrites, name)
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
