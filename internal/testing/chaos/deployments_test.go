package chaos

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/testing/checker"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// A deployment is the Redis servers of one run.
type deployment struct {
	address
	nodes  []*testserver.RedisServer
	faults []fault // those that only it can suffer
}

func standalone(t *testing.T) deployment {
	server := testserver.Redis(t)
	return deployment{address: address{Addrs: []string{server.Addr}}, nodes: []*testserver.RedisServer{server}}
}

func sentinel(t *testing.T) deployment {
	s := testserver.Sentinel(t)
	return deployment{
		address: address{Addrs: s.Addrs(), MasterName: s.MasterName}, nodes: []*testserver.RedisServer{s.Primary, s.Replica},
		faults: []fault{
			{"promote a Redis replica that is behind", redisServers, func(f *fleet) checker.Span { return f.loseFailover(s.Primary, s.Failover) }},
			{"fail over from a live Redis", redisServers, func(f *fleet) checker.Span {
				_, kept := f.awaitReplica(s.Primary)
				began := f.now()
				s.Failover()
				return f.noteRollback(checker.Rollback{Kept: kept, Began: began, Switched: f.now()})
			}},
		},
	}
}

// A handover and a slot's move lose nothing, so nothing is excused for them.
func cluster(t *testing.T) deployment {
	c := testserver.Cluster(t, 1)
	// Primaries vote about the same one only once in twice cluster-node-timeout, and a handover needs their votes.
	const betweenVotes = 31 * time.Second
	handedOver := map[*testserver.RedisServer]time.Time{}
	return deployment{
		address: address{Addrs: c.Addrs()}, nodes: c.Nodes,
		faults: []fault{
			{"promote a Redis replica that is behind", redisServers, func(f *fleet) checker.Span {
				primary := f.anyPrimary()
				return f.loseFailover(primary, func() { c.Failover(primary) })
			}},
			{"hand a primary's slots over", redisServers, func(f *fleet) checker.Span {
				primary := f.anyPrimary()
				if time.Since(handedOver[primary]) < betweenVotes {
					return checker.Span{}
				}
				f.awaitReplica(primary)
				began := f.now()
				c.Failover(primary)
				handedOver[primary] = time.Now()
				return f.since(began)
			}},
			{"move hot slots", redisServers, func(f *fleet) checker.Span {
				began := f.now()
				for _, cache := range rand.Perm(len(profiles))[:3] {
					move := c.StartMove(c.Slot(fmt.Sprintf("seawall:%s:%d", cacheName(cache), profiles[cache].table.hotRow())))
					time.Sleep(faultLength / 8)
					move.Finish()
				}
				return f.since(began)
			}},
		},
	}
}

func (f *fleet) anyPrimary() *testserver.RedisServer {
	primaries := f.primaries()
	return primaries[rand.N(len(primaries))]
}

func (f *fleet) do(node *testserver.RedisServer, command ...any) {
	f.t.Helper()
	if err := f.admins[node].Do(f.t.Context(), command...).Err(); err != nil {
		f.t.Fatalf("%v on %s: %v", command, node.Addr, err)
	}
}

// info returns a section of INFO, or nothing if the server does not answer.
func (f *fleet) info(node *testserver.RedisServer, section string) map[string]string {
	return f.admins[node].InfoMap(f.t.Context(), section).Val()[section]
}

func (f *fleet) number(node *testserver.RedisServer, section, field string) (n int64) {
	f.t.Helper()
	_, err := fmt.Sscan(f.info(node, section)[field], &n)
	check(f.t, err)
	return n
}

func (f *fleet) primaries() (primaries []*testserver.RedisServer) {
	for _, node := range f.nodes {
		if f.info(node, "Replication")["role"] == "master" {
			primaries = append(primaries, node)
		}
	}
	return primaries
}

// awaitReplica returns a primary's replica, and an instant up to which it holds all the primary's writes.
func (f *fleet) awaitReplica(primary *testserver.RedisServer) (replica *testserver.RedisServer, kept checker.Time) {
	kept = f.now()
	offset := f.number(primary, "Replication", "master_repl_offset")
	testserver.Eventually(f.t, "a replica to catch up", func() bool {
		for _, replica = range f.nodes {
			info := f.info(replica, "Replication")
			if info["master_link_status"] == "up" && strings.HasSuffix(primary.Addr, ":"+info["master_port"]) {
				return f.number(replica, "Replication", "slave_repl_offset") >= offset
			}
		}
		return false
	})
	return replica, kept
}
