// Package acl lists the least rights that Seawall needs of a Redis user.
package acl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/seawall-go/seawall/internal/keytext"
	"github.com/seawall-go/seawall/internal/rediskeys"
)

// A Setup is the part of a deployment that decides which rights are needed.
type Setup struct {
	Prefix  string
	Cluster bool
	// Bloom is for a server that has the BF commands. One that lacks them refuses a rule that names
	// them. Without the right to them, Seawall builds its filters as bitmaps.
	Bloom bool
	// Select is for a client that uses a database other than 0.
	Select bool
	// Hosted is for a service that keeps INFO or TIME from scripts, or hides its shards.
	Hosted bool
}

var (
	// Scripts need the right to each command that they run.
	common = []string{
		"eval", "evalsha", "info", "ping", "time", "publish", "subscribe",
		"del", "exists", "persist", "pexpire", "pttl", "rename", "scan", "unlink",
		"get", "getrange", "set", "setrange", "strlen", "bitop", "getbit", "setbit",
		"hdel", "hget", "hincrby", "hlen", "hmget", "hset", "zadd", "zcard", "zremrangebyscore",
	}
	standalone = []string{"mget"}
	cluster    = []string{"asking", "cluster|nodes", "cluster|shards", "cluster|slots", "command", "pubsub|numsub"}
	hosted     = []string{"pexpireat", "zscore"}
	bloom      = []string{"bf.exists", "bf.insert", "bf.mexists", "bf.reserve"}
)

// Commands returns the commands that Seawall runs, as ACL SETUSER names them.
func (s Setup) Commands() []string {
	commands := slices.Concat(common, standalone)
	if s.Cluster {
		commands = slices.Concat(common, cluster)
	}
	if s.Bloom {
		commands = append(commands, bloom...)
	}
	if s.Hosted {
		commands = append(commands, hosted...)
	}
	if s.Select {
		commands = append(commands, "select")
	}
	return commands
}

// CommandLine returns the command that prints the rules, but for its --prefix.
func (s Setup) CommandLine() string {
	var flags []string
	for flag, set := range map[string]bool{" --bloom": s.Bloom, " --cluster": s.Cluster, " --hosted": s.Hosted, " --select": s.Select} {
		if set {
			flags = append(flags, flag)
		}
	}
	slices.Sort(flags)
	return "seawall acl" + strings.Join(flags, "")
}

// Rules returns the arguments of ACL SETUSER that follow the user's name and password. Redis does not
// hold SCAN to the key pattern, so the user can list the names of other keys, though not read them.
func (s Setup) Rules() ([]string, error) {
	if strings.ContainsAny(s.Prefix, " \t\n\v\f\r\x00") {
		return nil, fmt.Errorf("the prefix %q has a space or a NUL, which a Redis ACL can't express", s.Prefix)
	}
	keys := rediskeys.Under(keytext.EscapeGlob(s.Prefix))
	rules := []string{"resetkeys", "~" + string(keys) + "*", "resetchannels", "&" + keys.Wake(), "&" + keys.Drop(), "-@all"}
	for _, command := range s.Commands() {
		rules = append(rules, "+"+command)
	}
	return rules, nil
}
