package doctor

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/seawall-go/seawall/internal/admin/acl"
	"github.com/seawall-go/seawall/internal/admin/connect"
)

// rightsScript returns a verdict on each call, and runs none of them. It needs no right to ACL. A command
// that the server lacks, or has renamed, raises an error.
const rightsScript = `
if not redis.acl_check_cmd then return false end
local verdicts = {}
for i, call in ipairs(cjson.decode(ARGV[1])) do
  local known, allowed = pcall(redis.acl_check_cmd, unpack(call))
  verdicts[i] = not known and 'unknown' or allowed and 'allowed' or 'denied'
end
return verdicts`

// optional has the commands that the library does without, and what each would bring.
var optional = map[string]string{
	"pubsub|numsub": "with +pubsub|numsub, Cluster would not carry invalidations that nobody listens to",
	"command":       "with +command, go-redis would not keep asking for the list of commands",
}

// sentDirectly has the commands that a service may keep from scripts alone. Each does no harm as sampled.
var sentDirectly = []string{"info", "time"}

// sampleArguments make a well-formed call of each command that takes more or less than a key. K
// stands for a key, and C for a channel.
var sampleArguments = map[string]string{
	"eval": "x 1 K", "evalsha": "x 1 K", "info": "", "ping": "", "time": "", "publish": "C x", "subscribe": "C",
	"pexpire": "K 1", "rename": "K K", "scan": "0", "getrange": "K 0 1", "set": "K x", "setrange": "K 0 x",
	"bitop": "or K K", "getbit": "K 0", "setbit": "K 0 1", "hdel": "K x", "hget": "K x", "hincrby": "K x 1",
	"hmget": "K x", "hset": "K x x", "zadd": "K 0 x", "zremrangebyscore": "K 0 1", "select": "0",
	"asking": "", "cluster|nodes": "", "cluster|shards": "", "cluster|slots": "", "command": "",
	"pubsub|numsub": "", "pexpireat": "K 1", "zscore": "K x",
}

// sampleCalls returns calls that together need every right of the setup, and a name for each.
func (d *diagnosis) sampleCalls(setup acl.Setup) (calls [][]string, names []string) {
	for _, command := range setup.Commands() {
		arguments, special := sampleArguments[command]
		if !special {
			arguments = "K"
		}
		channels := []string{""}
		if command == "publish" || command == "subscribe" {
			channels = []string{d.admin.Keys.Wake(), d.admin.Keys.Drop()}
		}
		for _, channel := range channels {
			call := strings.Split(command, "|")
			for _, argument := range strings.Fields(arguments) {
				call = append(call, strings.NewReplacer("K", d.admin.Keys.Probe(), "C", channel).Replace(argument))
			}
			calls, names = append(calls, call), append(names, strings.TrimSpace(command+" "+channel))
		}
	}
	return calls, names
}

// setup returns what decides the rights that this deployment needs.
func (d *diagnosis) setup() acl.Setup {
	return acl.Setup{Prefix: d.Prefix, Cluster: d.Redis.Topology == connect.Cluster, Select: d.Redis.DB() != 0, Hosted: d.trial.Traits().Hosted}
}

func (d *diagnosis) aclFix() string {
	return "Check --prefix, and give the user the rules that `" + d.setup().CommandLine() + "` prints."
}

// checkRights lists all that the user lacks at once, where a trial stops at the first refusal.
func (d *diagnosis) checkRights(ctx context.Context, p primary) {
	t, setup := d.on("rights", p.subject), d.setup()
	calls, names := d.sampleCalls(setup)
	encoded, _ := json.Marshal(calls)
	var keys []string
	if setup.Hosted { // it may want a key to route by; elsewhere, a wrong prefix would get the script refused
		keys = []string{d.admin.Keys.Entry(d.trial.Name, p.keys[0])}
	}
	verdicts, err := p.Eval(ctx, rightsScript, keys, encoded).StringSlice()
	if err != nil || len(verdicts) != len(calls) {
		t.skip("The trials show whether they suffice. If the server has users, `"+setup.CommandLine()+"` prints the rules.",
			"could not be checked: the server does not say what the user may do")
		return
	}
	var denied, notes []string
	for i, name := range names {
		switch {
		case verdicts[i] != "denied": // the trials show whether an unknown one matters
		case optional[name] != "":
			notes = append(notes, optional[name])
		case !slices.Contains(sentDirectly, name) || deniedByACL(p.Do(ctx, name).Err()):
			denied = append(denied, name)
		}
	}
	if len(denied) > 0 {
		t.fail(d.aclFix(), "under the prefix %q, the user may not run %s", d.Prefix, strings.Join(denied, ", "))
		return
	}
	t.ok("%s", strings.Join(append([]string{"the user may run all that Seawall needs"}, notes...), "; "))
}
