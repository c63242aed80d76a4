package hosted

import "strings"

// Rules are the ways in which a service differs from a plain Redis. A rule that is a string is the error
// that the service gives, and is not enforced if it is empty.
type Rules struct {
	Name string

	Shards int // default 1
	// Cluster makes it speak Redis Cluster, as one node that owns every slot or, with EndpointEach, one for each shard.
	Cluster, EndpointEach bool
	// Bloom puts a server with BF.* behind it, which can't fail over.
	Bloom bool
	// Replica gives each shard a replica, which takes every other plain read. With Causal it takes them all,
	// SCAN too, except those that follow a write in one pipeline.
	Replica, Causal bool
	// HidesFailover keeps connections open while a shard is down. Requests wait, or get FailoverError.
	HidesFailover bool
	FailoverError string

	Missing      []string // commands, or "COMMAND SUBCOMMAND", that it lacks
	MissingError string   // formatted with the name in lower case; if empty, the connection is closed
	// CrossSlot refuses a command with keys in two slots, but for those in Splits, which go to each key's shard.
	CrossSlot string
	Splits    []string
	// ShardedChannels applies CrossSlot to the channels of one SUBSCRIBE.
	ShardedChannels bool
	// Replication replaces that section of INFO, in scripts too.
	Replication string

	Keyless         string // a script must have a key
	ScriptCrossSlot string // if it differs from CrossSlot
	DeclaredKeys    bool   // a script may touch only its KEYS
	NotInScripts    []string
	// ReadsScripts checks a script's text: each call names its command and KEYS[n] literally, and none has unpack.
	ReadsScripts bool

	MaxArguments, MaxRequestBytes, MaxPending int
}

const (
	crossSlot      = "CROSSSLOT Keys in request don't hash to the same slot"
	unknownCommand = "ERR unknown command '%s', with args beginning with:"
	tairMissing    = "ERR command '%s' not support for your account"
	tairKeyless    = "ERR for redis cluster, eval/evalsha number of keys can't be negative or zero"
	tairFailover   = "ERR redis temporary failure"
)

func commands(list string) []string { return strings.Split(list, ",") }

const (
	administrative = "ACL SETUSER,BGSAVE,CONFIG,DEBUG,MIGRATE,REPLICAOF,SAVE,SHUTDOWN,SLAVEOF,SYNC"
	multiKey       = "MGET,DEL,UNLINK,EXISTS"
)

// The services, as their vendors describe them. Where a description is silent on what a script may call
// or a proxy passes on, the stricter reading is taken. Services with the same rules share an entry.
var (
	// ElastiCache is the node-based service with cluster mode off, and Tair's standard form.
	ElastiCache = Rules{Name: "ElastiCache", Missing: commands(administrative), MissingError: unknownCommand}

	// MemoryDB is also ElastiCache in cluster mode, Memorystore's clusters, and Tair's without the proxy.
	MemoryDB = Rules{
		Name: "MemoryDB", Shards: 2, Cluster: true, EndpointEach: true, CrossSlot: crossSlot, DeclaredKeys: true,
		Missing: commands(administrative), MissingError: unknownCommand,
	}

	// Serverless is ElastiCache Serverless.
	Serverless = Rules{
		Name: "Serverless", Shards: 3, Cluster: true, HidesFailover: true, CrossSlot: crossSlot, ShardedChannels: true,
		Missing:      commands(administrative + ",CLIENT ID,CLIENT INFO,CLIENT KILL,CLIENT LIST,FCALL,FUNCTION,KEYS,PSUBSCRIBE,WAIT"),
		MissingError: unknownCommand, MaxArguments: 3999,
		Keyless:      "ERR Lua scripts without any input keys are not supported.",
		DeclaredKeys: true, NotInScripts: commands("INFO,PUBLISH,PUBSUB,TIME"),
	}

	// Enterprise is Redis Cloud or Redis Enterprise with one shard, and Azure Managed Redis without clustering.
	Enterprise = Rules{
		Name: "Enterprise", HidesFailover: true, NotInScripts: commands("INFO"),
		Missing: commands(administrative + ",CLUSTER,ROLE"), MissingError: unknownCommand,
		Replication: "# Replication\r\nrole:master\r\nconnected_slaves:1\r\nslave0:ip=0.0.0.0,port=0,state=online,offset=0,lag=0\r\n",
	}

	// EnterpriseSharded is the same with shards behind the proxy, which Azure calls the Enterprise policy.
	EnterpriseSharded = Enterprise.with("EnterpriseSharded", func(r *Rules) {
		r.Shards, r.CrossSlot, r.Splits, r.DeclaredKeys = 3, crossSlot, commands(multiKey), true
	})

	// EnterpriseOSS is the same with the OSS Cluster API, which Azure calls the OSS policy.
	EnterpriseOSS = Enterprise.with("EnterpriseOSS", func(r *Rules) {
		r.Shards, r.Cluster, r.EndpointEach, r.CrossSlot, r.DeclaredKeys = 2, true, true, crossSlot, true
		r.Missing = commands(administrative + ",ASKING,CLUSTER MYID,READONLY,ROLE")
	})

	// Memorystore is Memorystore for Redis.
	Memorystore = Rules{Name: "Memorystore", Missing: commands(administrative + ",ACL,CLIENT,CLUSTER,COMMAND"), MissingError: unknownCommand}

	// TairProxy is a Tair cluster behind its proxy.
	TairProxy = Rules{
		Name: "TairProxy", Shards: 3, HidesFailover: true, FailoverError: tairFailover,
		Missing: commands(administrative + ",CLIENT ID,CLIENT INFO,CLUSTER SHARDS,HELLO,WAIT"), MissingError: tairMissing,
		CrossSlot: crossSlot, Splits: commands(multiKey), ScriptCrossSlot: "ERR eval/evalsha command keys must be in same slot",
		Keyless: tairKeyless, DeclaredKeys: true, ReadsScripts: true, NotInScripts: commands("PUBLISH,PUBSUB"), MaxPending: 1000,
	}

	// TairSplitting is Tair with read/write splitting.
	TairSplitting = TairProxy.with("TairSplitting", func(r *Rules) {
		r.Shards, r.Replica, r.CrossSlot, r.ScriptCrossSlot = 1, true, "", ""
	})

	// Upstash is a regional or a global database.
	Upstash = Rules{
		Name: "Upstash", Replica: true, Causal: true, HidesFailover: true, Replication: "# Replication\r\n", MaxRequestBytes: 10 << 20,
		Missing: commands(administrative + ",CLIENT KILL,CLUSTER,ROLE"), MissingError: "ERR Command is not available: '%s'",
	}

	// Services lists all the above.
	Services = []Rules{ElastiCache, MemoryDB, Serverless, Enterprise, EnterpriseSharded, EnterpriseOSS, Memorystore, TairProxy, TairSplitting, Upstash}

	// Twemproxy closes a connection that sends what it can't parse. Seawall does not work on it.
	Twemproxy = Rules{
		Name: "twemproxy", Splits: commands(multiKey),
		Missing: commands(administrative + ",BITOP,CLIENT,CLUSTER,HELLO,INFO,PUBLISH,RENAME,ROLE,SCAN,SCRIPT,SELECT,SUBSCRIBE,TIME,WAIT"),
	}
)

func (r Rules) with(name string, change func(*Rules)) Rules {
	r.Name = name
	change(&r)
	return r
}
