package hosted

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

const slotCount = 16384

// Slot returns a key's slot, as Redis Cluster has it.
func Slot(key string) int {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
			key = tag
		}
	}
	var crc uint16
	for _, b := range []byte(key) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int(crc) % slotCount
}

func oneSlot(keys []string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { return Slot(key) != Slot(keys[0]) })
}

var keyless = commands("ACL,AUTH,CLIENT,CLUSTER,COMMAND,CONFIG,DBSIZE,ECHO,HELLO,INFO,MODULE,PING,PUBLISH,PUBSUB,ROLE,SCAN,SCRIPT,SELECT,SUBSCRIBE,TIME")

// keysOf returns a command's keys. Its name is in upper case.
func keysOf(args []string) []string {
	switch name := args[0]; {
	case len(args) < 2 || slices.Contains(keyless, name):
		return nil
	case name == "EVAL" || name == "EVALSHA":
		count, _ := strconv.Atoi(args[min(2, len(args)-1)])
		return args[min(3, len(args)):min(3+max(count, 0), len(args))]
	case name == "BITOP" || name == "MEMORY":
		return args[2:]
	case name == "RENAME" || slices.Contains(commands(multiKey), name):
		return args[1:]
	}
	return args[1:2]
}

// describeCluster answers a subcommand of CLUSTER, with a node for each endpoint.
func (c *session) describeCluster(subcommand string) frame {
	var slots []frame
	var nodes strings.Builder
	count := len(c.endpoints)
	for i, addr := range c.endpoints {
		host, portText, _ := net.SplitHostPort(addr)
		port, _ := strconv.Atoi(portText)
		first, last := (i*slotCount+count-1)/count, ((i+1)*slotCount+count-1)/count-1
		id, flags := fmt.Sprintf("%040x", i+1), "master"
		if i == c.endpoint {
			flags = "myself,master"
		}
		slots = append(slots, array(integer(first), integer(last), array(bulk(host), integer(port), bulk(id))))
		fmt.Fprintf(&nodes, "%s %s@%d %s - 0 0 1 connected %d-%d\n", id, addr, port, flags, first, last)
	}
	switch subcommand {
	case "SLOTS":
		return array(slots...)
	case "NODES":
		return bulk(nodes.String())
	case "INFO":
		return bulk(fmt.Sprintf("cluster_state:ok\r\ncluster_slots_assigned:%d\r\ncluster_known_nodes:%d\r\ncluster_size:%[2]d\r\n", slotCount, count))
	}
	return failure("ERR unknown subcommand '" + subcommand + "'")
}

// scan walks the shards in turn. The cursor holds the shard, and has its top bit set, as those of Serverless do.
func (c *session) scan(args []string) frame {
	const top, shardShift = 1 << 63, 48
	if c.EndpointEach || len(c.Shards) == 1 {
		return c.forward(c.endpoint, args)
	}
	cursor, _ := strconv.ParseUint(args[1], 10, 64)
	shard := int(cursor &^ top >> shardShift)
	if shard >= len(c.Shards) {
		return failure("ERR invalid cursor")
	}
	args[1] = strconv.FormatUint(cursor%(1<<shardShift), 10)
	reply := c.forward(shard, args)
	if reply.failed() {
		return reply
	}
	if cursor, _ = strconv.ParseUint(reply.items[0].text, 10, 64); cursor == 0 {
		shard++
	}
	if shard < len(c.Shards) {
		cursor |= top | uint64(shard)<<shardShift
	}
	return array(bulk(strconv.FormatUint(cursor, 10)), reply.items[1])
}

// split runs MGET, or a command that counts keys, for one key at a time.
func (c *session) split(name string, keys []string) frame {
	var values []frame
	total := 0
	for _, key := range keys {
		reply := c.forward(c.indexOf(key), []string{name, key})
		if reply.failed() {
			return reply
		}
		count, _ := strconv.Atoi(reply.text)
		values, total = append(values, reply.items...), total+count
	}
	if name == "MGET" {
		return array(values...)
	}
	return integer(total)
}
