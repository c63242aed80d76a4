package doctor

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/seawall-go/seawall/internal/admin/words"
)

const (
	minMajorVersion = 7
	minHeadroom     = 0.1
	// maxReplicaLag is in seconds. A healthy replica reports every second.
	maxReplicaLag = 3
)

// info is the fields of INFO.
type info map[string]string

func parseInfo(text string) info {
	fields := info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}

func (i info) number(name string) int64 {
	n, _ := strconv.ParseInt(i[name], 10, 64)
	return n
}

// checkInfo judges what a primary says of itself, and reports whether it answers.
func (d *diagnosis) checkInfo(ctx context.Context, p primary) bool {
	text, err := p.Info(ctx).Result()
	hosted := d.trial.Traits().Hosted
	switch {
	case err == nil:
	case !fromServer(err):
		d.on("redis", p.subject).fail("Start this primary, or promote its replica.", "the primary does not answer: %v", err)
		return false
	case deniedByACL(err) && !hosted:
		d.on("version", p.subject).fail("Allow INFO: without it there is no filter and no watermark.", "INFO is refused: %v", err)
		return true
	}
	fields := parseInfo(text) // empty if the service withholds INFO
	checkVersion(d.on("version", p.subject), fields, hosted)
	checkMemory(d.on("memory", p.subject), fields)
	d.replicas += checkReplication(d.on("replication", p.subject), fields)
	return true
}

func checkVersion(t topic, fields info, hosted bool) {
	for _, fork := range []string{"Valkey", "Kvrocks"} {
		if version := fields[strings.ToLower(fork)+"_version"]; version != "" {
			t.ok("%s %s", fork, version)
			return
		}
	}
	version := fields["redis_version"]
	first, _, _ := strings.Cut(version, ".")
	switch major, err := strconv.Atoi(first); {
	case err != nil:
		t.skip("Check with the provider that it is Redis 7 or later, or Valkey.", "could not be checked: the server hides its version")
	case major < minMajorVersion && hosted: // the number may be a proxy's, so the trials decide
		t.warn("Choose Redis 7 or later, if the provider offers it.", "the service says that it is Redis %s, on which Seawall is not tested", version)
	case major < minMajorVersion:
		t.fail("Upgrade to Redis 7 or later, or to Valkey.", "Redis %s is too old", version)
	default:
		t.ok("Redis %s", version)
	}
}

func checkMemory(t topic, fields info) {
	const setPolicy = "Set maxmemory-policy to volatile-lru, which evicts entries and spares filters and watermarks."
	policy, used, limit := fields["maxmemory_policy"], fields.number("used_memory"), fields.number("maxmemory")
	usage := fmt.Sprintf("%s of %s in use, policy %s", humanize.IBytes(uint64(used)), humanize.IBytes(uint64(limit)), policy)
	_, limitShown := fields["maxmemory"]
	if !limitShown {
		usage = "policy " + policy
	}
	switch {
	case policy == "":
		t.skip("If the server evicts, check with the provider that it spares keys without a TTL.", "could not be checked: the server shows no eviction policy")
		return
	case limit == 0 && limitShown:
		t.warn("Set maxmemory, and maxmemory-policy to volatile-lru.", "%s in use and no limit, so Redis can outgrow its machine", humanize.IBytes(uint64(used)))
		return
	case policy == "noeviction":
		t.warn(setPolicy, "%s: once full, Redis caches nothing new", usage)
	case strings.HasPrefix(policy, "allkeys"):
		t.warn(setPolicy, "%s: a filter can be evicted, and each rebuild scans the database", usage)
	default:
		t.ok("%s", usage)
	}
	if !limitShown {
		t.skip("Watch the memory in the provider's console.", "the headroom could not be checked: the server shows no limit")
	} else if headroom := 1 - float64(used)/float64(limit); headroom < minHeadroom {
		t.warn("Raise maxmemory, or shorten the caches' TTLs. An evicted marker no longer guards against a lagging database replica.",
			"%.0f%% headroom, and %s evicted since the start", 100*max(headroom, 0), words.Count(fields.number("evicted_keys"), "key"))
	}
}

// checkReplication returns how many replicas the primary has.
func checkReplication(t topic, fields info) int {
	switch role := fields["role"]; role {
	case "master":
	case "":
		t.skip("Check with the provider that this is the address for writes.", "could not be checked: the server does not show its role")
		return 0
	default:
		t.fail("Point --redis, and the application, at the primary.", "the server's role is %q", role)
		return 0
	}
	replicas, sound := int(fields.number("connected_slaves")), true
	for i := range replicas {
		replica := parseInfo(strings.NewReplacer(",", "\n", "=", ":").Replace(fields["slave"+strconv.Itoa(i)]))
		if state := replica["state"]; state != "" && state != "online" || replica.number("lag") > maxReplicaLag {
			sound = false
			t.warn("Check the replica and its link. If it is promoted now, the invalidations that it lacks are lost until a relay replays them.",
				"replica %s:%s is in state %s, and last reported %d s ago", replica["ip"], replica["port"], state, replica.number("lag"))
		}
	}
	if sound {
		t.ok("a primary with %s", words.Count(replicas, "replica"))
	}
	return replicas
}
