package linkbench

import (
	"context"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/async"
)

// A meter is a running total. Times are in seconds.
type meter int

const (
	dbStatements meter = iota
	dbReads
	redisRequests // reads from Redis's sockets, so a batch or a pipeline counts once
	clientCPU
	redisCPU
	postgresCPU
	meters
)

type readings [meters]float64

func (d *deployment) readMeters(s *service) (m readings) {
	for _, db := range s.dbs {
		m[dbStatements] += float64(db.statements.Load())
		m[dbReads] += float64(db.reads.Load())
	}
	m[redisRequests] = d.redisInfo(d.admin, "Stats", "total_reads_processed")
	m[redisCPU] = d.redisInfo(d.admin, "CPU", "used_cpu_sys") + d.redisInfo(d.admin, "CPU", "used_cpu_user")
	m[postgresCPU], m[clientCPU] = d.postgresCPU(), d.clientCPU()
	return m
}

func (r *run) redisInfo(admin *redis.Client, section, field string) float64 {
	reply := admin.InfoMap(r.t.Context(), strings.ToLower(section))
	r.must("INFO", reply.Err())
	value, err := strconv.ParseFloat(reply.Item(section, field), 64)
	r.must(field, err)
	return value
}

// redisMemory leaves out the connections' buffers.
func (r *run) redisMemory(admin *redis.Client) float64 {
	return r.redisInfo(admin, "Memory", "used_memory") - r.redisInfo(admin, "Memory", "mem_clients_normal")
}

func (r *run) clientCPU() float64 {
	var usage syscall.Rusage
	r.must("the CPU time", syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

// postgresCPU is the time of the sessions on the deployment's database. It is NaN where Linux's /proc does not tell.
func (d *deployment) postgresCPU() float64 {
	var pids string
	d.must("the sessions", d.catalog.QueryRow(
		"SELECT coalesce(string_agg(pid::text, ' '), '') FROM pg_stat_activity WHERE datname = $1 AND backend_type = 'client backend'", d.dbName).Scan(&pids))
	var total time.Duration
	for pid := range strings.FieldsSeq(pids) {
		var running time.Duration
		stat, err := os.ReadFile("/proc/" + pid + "/schedstat")
		if err == nil {
			_, err = fmt.Sscan(string(stat), &running)
		}
		if err != nil {
			return math.NaN()
		}
		total += running
	}
	return total.Seconds()
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // a sync.Pool lets go in the second
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// roundTrips are medians, in seconds.
type roundTrips struct{ redis, db float64 }

// probe pings both servers over the deployment's link, with a pause after each time, until stop is called.
func (d *deployment) probe(pause time.Duration) (stop func() roundTrips) {
	client, db := redis.NewClient(&redis.Options{Addr: d.link.redis}), d.openDatabase(d.link.db, 1)
	var toRedis, toDB []float64
	ctx := d.t.Context()
	timed := func(times []float64, ping func() error) []float64 {
		began := now()
		if ping() != nil {
			return times
		}
		return append(times, (now() - began).Seconds())
	}
	stopPings := async.Start(ctx, func(running context.Context) {
		for pings := 0; pings < 9 || running.Err() == nil; pings++ {
			toRedis = timed(toRedis, func() error { return client.Ping(ctx).Err() })
			toDB = timed(toDB, func() error { return db.PingContext(ctx) })
			time.Sleep(pause)
		}
	})
	return func() roundTrips {
		stopPings()
		client.Close()
		db.Close()
		return roundTrips{median(toRedis), median(toDB)}
	}
}

func median(values []float64) float64 { return quantile(values, 0.5) }

// quantile returns the value of nearest rank, or NaN if there are none.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(values))[min(len(values)-1, int(q*float64(len(values))))]
}
