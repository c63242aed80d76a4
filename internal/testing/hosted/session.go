package hosted

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A session is one client's connection. Its commands reach each server in the order that they came.
type session struct {
	*Service
	ctx      context.Context
	hangUp   context.CancelFunc
	endpoint int

	replies []frame // held while the client is still sending, so that they count as pending
	queue   []queued

	setup      [][]string // commands that each of its connections to a server starts with
	upstreams  map[string]*upstream
	reads      int
	wrote      bool      // in the present pipeline
	subscribed *upstream // the first such connection, if any

	writing sync.Mutex
	client  net.Conn
}

func (s *Service) serve(conn net.Conn, endpoint int) {
	c := &session{Service: s, endpoint: endpoint, client: conn, upstreams: map[string]*upstream{}}
	c.ctx, c.hangUp = context.WithCancel(s.ctx)
	defer c.hangUp()
	context.AfterFunc(c.ctx, func() { conn.Close() })

	for in := bufio.NewReaderSize(conn, 256<<10); c.ctx.Err() == nil; {
		request, err := readFrame(in)
		if err != nil || len(request.items) == 0 {
			return
		}
		reply := c.answer(request, len(c.replies)+1)
		c.replies = append(c.replies, reply)
		if in.Buffered() == 0 {
			c.flush()
			c.write(c.replies...)
			c.replies, c.wrote = c.replies[:0], false
		}
	}
}

func (c *session) write(replies ...frame) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.ctx.Err() == nil {
		_, _ = io.WriteString(c.client, joined(replies)) // the reader finds out
	}
}

func (c *session) answer(request frame, pending int) frame {
	args := make([]string, len(request.items))
	for i, item := range request.items {
		args[i] = item.text
	}
	args[0] = strings.ToUpper(args[0])
	name, subcommand := args[0], strings.ToUpper(args[min(1, len(args)-1)])
	switch {
	case slices.Contains(c.Missing, name) || slices.Contains(c.Missing, name+" "+subcommand):
		if c.MissingError == "" {
			c.hangUp()
		}
		return failure(fmt.Sprintf(c.MissingError, strings.ToLower(name)))
	case c.MaxArguments > 0 && len(args) > c.MaxArguments:
		return failure("ERR Protocol error: invalid multibulk length")
	case c.MaxRequestBytes > 0 && len(request.raw) > c.MaxRequestBytes:
		return failure("ERR max request size exceeded")
	case c.MaxPending > 0 && pending > c.MaxPending:
		return failure(fmt.Sprintf("ERR request refused, too many pending request, now count %d, beyond threshold %d", pending, c.MaxPending))
	}

	switch {
	case name == "HELLO" || name == "AUTH" || name == "SELECT":
		return c.configure(args)
	case name == "CLUSTER" && c.Cluster:
		return c.describeCluster(subcommand)
	case name == "INFO":
		return c.info(args)
	case name == "PING" && c.subscribed != nil:
		return c.pingSubscribed(args)
	case len(args) < 2:
	case name == "SCAN":
		return c.scan(args)
	case name == "SUBSCRIBE":
		return c.subscribe(args[1:])
	case name == "PUBLISH" && c.losing.Load():
		return integer(0)
	case name == "PUBLISH":
		return c.forward(c.channelShard(args[1]), args)
	case name == "SCRIPT" && subcommand == "LOAD" && len(args) == 3:
		return c.loadScript(args[2])
	}
	return c.route(args)
}

// route sends a command to the shard of its keys.
func (c *session) route(args []string) frame {
	keys, isScript, shard := keysOf(args), args[0] == "EVAL" || args[0] == "EVALSHA", c.endpoint
	if isScript && len(args) > 2 {
		if refusal := c.admitScript(args, keys); refusal != "" {
			return failure(refusal)
		}
	}
	switch {
	case len(keys) == 0:
		return c.forward(shard, args)
	case len(keys) > 1 && slices.Contains(c.Splits, args[0]):
		return c.split(args[0], keys)
	case c.CrossSlot != "" && !oneSlot(keys):
		return failure(c.CrossSlot)
	}
	if shard = c.indexOf(keys[0]); c.EndpointEach && shard != c.endpoint {
		return failure(fmt.Sprint("MOVED ", Slot(keys[0]), " ", c.endpoints[shard]))
	}
	return c.enqueue(shard, args)
}

// configure runs a command that sets the state of a connection.
func (c *session) configure(args []string) frame {
	reply := c.forward(c.endpoint, args)
	if !reply.failed() {
		c.setup = append(c.setup, args)
		for addr, u := range c.upstreams {
			if addr != c.Shards[c.endpoint].Server.Addr {
				u.close()
			}
		}
	}
	return reply
}

var replicationSection = regexp.MustCompile(`# Replication\r\n(.+\r\n)*`)

func (c *session) info(args []string) frame {
	reply := c.forward(c.endpoint, args)
	if reply.failed() {
		return reply
	}
	text := strings.TrimPrefix(reply.text, "txt:")
	if c.Replication != "" {
		text = replicationSection.ReplaceAllLiteralString(text, c.Replication)
	}
	if c.Cluster {
		text = strings.NewReplacer("cluster_enabled:0", "cluster_enabled:1", "redis_mode:standalone", "redis_mode:cluster").Replace(text)
	}
	return bulk(text)
}
