package doctor

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/admin/connect"
	"github.com/seawall-go/seawall/internal/admin/trial"
	"github.com/seawall-go/seawall/internal/base/lists"
)

// A primary is one server that holds keys, or the one address of a service.
type primary struct {
	*redis.Client
	subject string   // its address, in Cluster
	keys    []string // of the trial's cache, which it holds
}

// checkRedis looks at each primary, and then tries the library on them.
func checkRedis(ctx context.Context, d *diagnosis) {
	d.trial = trial.New(d.admin, d.Timeout)
	defer d.cleanUp(ctx)
	primaries, err := d.primaries(ctx)
	if err != nil {
		d.on("redis", "").fail("Give every slot a primary; `redis-cli --cluster check` shows which lack one.", "the Cluster is not whole: %v", err)
		return
	}
	usable := true
	for _, p := range primaries {
		usable = d.checkPrimary(ctx, p) && usable
	}
	d.reportTraits()
	if !usable {
		d.on("trial", "").skip(fixRedisFirst, "the library's operations were not tried")
		return
	}
	d.runTrials(ctx, primaries)
}

func (d *diagnosis) primaries(ctx context.Context) ([]primary, error) {
	clients, err := d.admin.Primaries(ctx)
	primaries := lists.Map(clients, func(client *redis.Client) primary { return primary{Client: client} })
	for i := 0; i < len(primaries) && err == nil; i++ {
		p := &primaries[i]
		if d.Redis.Topology == connect.Cluster {
			p.subject = p.Options().Addr
		}
		p.keys, err = d.trial.Keys(ctx, p.Client)
	}
	return primaries, err
}

// checkPrimary reports whether the store can use the primary.
func (d *diagnosis) checkPrimary(ctx context.Context, p primary) bool {
	if !d.checkInfo(ctx, p) {
		return false
	}
	err := d.trial.Heartbeat(ctx, p.keys[0])
	if t := d.on("scripting", p.subject); err != nil {
		t.fail(d.fixFor(err), "the library's heartbeat script fails, so nothing is cached: %s", cause(err))
	} else {
		t.ok("scripts run")
	}
	d.checkRights(ctx, p)
	return err == nil
}

// reportTraits says what the store does differently on this service. None of it is a fault.
func (d *diagnosis) reportTraits() {
	const see = "; see docs/hosted.md"
	traits := d.trial.Traits()
	if traits.Hosted {
		d.on("hosted", "failovers").ok("scripts can't see them, so they are inferred from heartbeats: a quick one may go unnoticed, " +
			"and a long silence counts as one" + see)
	}
	if traits.Sharded {
		d.on("hosted", "shards").ok("there may be several behind one address, so a batch takes a command for each key" + see)
	}
	if traits.ReplicaReads {
		d.on("hosted", "reads").ok("a plain read may go to a replica, so entries are read by script" + see)
	}
}
