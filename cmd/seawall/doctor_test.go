package main

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/admin/acl"
	"github.com/seawall-go/seawall/internal/admin/doctor"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

var tuned = []string{"--maxmemory", "200mb", "--maxmemory-policy", "volatile-lru"}

// diagnose runs doctor, and fails the test unless it has each finding, given as "level check: part of the message".
func (a *app) diagnose(wantCode int, args []string, want ...string) doctor.Report {
	a.t.Helper()
	report := runJSON[doctor.Report](a, wantCode, "doctor", args...)
	for _, f := range report.Findings {
		if (f.Fix == "") != (f.Level == doctor.OK) {
			a.t.Errorf("%+v: a finding has a fix unless all is well", f)
		}
	}
	for _, finding := range want {
		head, part, _ := strings.Cut(finding, ": ")
		if !slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool {
			return strings.HasPrefix(string(f.Level)+" "+f.Check+" "+f.Subject, head) && strings.Contains(f.Message, part)
		}) {
			a.t.Errorf("no finding %q in %+v", finding, report.Findings)
		}
	}
	return report
}

// contents returns every key of a server, with its value.
func contents(t *testing.T, server *testserver.RedisServer) map[string]string {
	rdb, all := server.Client(t), map[string]string{}
	keys, err := rdb.Keys(t.Context(), "*").Result()
	must(t, err)
	for _, key := range keys {
		all[key] = rdb.Dump(t.Context(), key).Val()
	}
	return all
}

func TestDoctorPassesAHealthyServerAndLeavesItAsItWas(t *testing.T) {
	a, server := standaloneApp(t, tuned...)
	a.read(1, "1")
	a.filtered("user", "ann")
	before := contents(t, server)
	a.diagnose(exitOK, []string{"--strict"}, "ok version: Redis", "ok memory: volatile-lru", "ok scripting: ", "ok rights: ", "ok bloom: ",
		"ok replication: 0 replicas", "ok caches: product, user", "ok filter user: 1 of 1000", "skip filter: none for product")
	if after := contents(t, server); !maps.Equal(after, before) || len(before) == 0 {
		t.Errorf("the server's keys went from %q to %q", before, after)
	}
	a.diagnose(exitUnknownName, []string{"--prefix", "shpo"}, `warn caches: nothing under the prefix "shpo"`)
	a.diagnose(exitFailure, []string{"--source", "typo"}, "fail watermark typo: no relay")
	a.diagnose(exitOK, []string{"--scan-time", "1ns"}, "warn caches: the scan stopped")
}

func TestDoctorKnowsEachServer(t *testing.T) {
	for want, start := range map[string]func(testing.TB, ...string) *testserver.RedisServer{
		"ok version: Redis 7": testserver.Redis7, "ok version: Valkey": testserver.Valkey, "ok bloom: has BF": testserver.Kvrocks,
	} {
		t.Run(want, func(t *testing.T) {
			server := start(t)
			a := startApp(t, server.Client(t), "--redis", server.URL())
			a.filtered("user", "ann")
			a.diagnose(exitOK, nil, append(trialsPass, want, "ok filter user: ready")...)
		})
	}
}

func TestDoctorShowsADeletedFilter(t *testing.T) {
	a, _ := standaloneApp(t)
	const state, live = "shop:!filter:{user}", "shop:!filter:{user}:live"
	for _, part := range []string{state, live} {
		a.filtered("user", "ann")
		must(t, a.rdb.Del(t.Context(), part).Err())
		a.diagnose(exitFailure, nil, "fail filter user: missing")
		wantText(t, a.run(exitFailure, "filter status"), "user  missing", "seawall filter rebuild user")
	}
	must(t, a.rdb.Del(t.Context(), state).Err())
	wantText(t, a.run(exitFailure, "doctor", "--filter", "user"), "FAIL", "filter user", "Fix: ", "seawall filter rebuild user")
	a.filtered("user", "ann")
	a.diagnose(exitFailure, []string{"--filter-max-age", "1ms"}, "fail filter user: expired")
}

func TestDoctorJudgesMemoryAndReplication(t *testing.T) {
	a, server := standaloneApp(t)
	a.read(1, "1")
	set := func(name, value string) { must(t, a.rdb.ConfigSet(t.Context(), name, value).Err()) }
	a.diagnose(exitFailure, []string{"--strict"}, "warn memory: no limit")
	set("maxmemory", "200mb")
	set("maxmemory-policy", "allkeys-lru")
	replica := server.Replica(t)
	a.diagnose(exitOK, nil, "warn memory: a filter can be evicted", "warn watermark: after a failover")
	a.diagnose(exitFailure, []string{"--redis", replica.URL()}, "fail redis: replica")
	set("maxmemory-policy", "noeviction")
	set("maxmemory", "100kb")
	a.diagnose(exitFailure, nil, "warn memory: once full", "warn memory: 0% headroom", "fail writes: OOM")
}

// The user has neither CONFIG nor ACL, as on a managed server.
func TestDoctorNamesEachRightThatTheUserLacks(t *testing.T) {
	a, server := standaloneApp(t)
	a.read(1, "1")
	asUser := []string{"--redis", "redis://ops:hunter2@" + server.Addr}
	addUser(t, "hunter2", nil, server)
	a.diagnose(exitOK, asUser, "ok rights: ", "warn memory: ")

	admin := server.Client(t)
	needed := []string{"eval", "evalsha", "ping", "time"} // without these it can't get as far as asking
	revoked := slices.DeleteFunc(acl.Setup{}.Commands(), func(command string) bool { return slices.Contains(needed, command) })
	for _, command := range revoked {
		must(t, admin.ACLSetUser(t.Context(), "ops", "-"+command).Err())
	}
	report := a.diagnose(exitFailure, asUser, "fail rights: ", "fail version: INFO is refused")
	rights := report.Findings[slices.IndexFunc(report.Findings, func(f doctor.Finding) bool { return f.Check == "rights" })]
	named := strings.Fields(strings.ReplaceAll(rights.Message, ",", ""))
	for _, command := range (acl.Setup{}).Commands() {
		if slices.Contains(named, command) != slices.Contains(revoked, command) {
			t.Errorf("wrong about %s: %s", command, rights.Message)
		}
	}
	must(t, admin.ACLSetUser(t.Context(), "ops", "+@all", "-@scripting").Err())
	a.diagnose(exitFailure, asUser, "fail scripting: NOPERM")
}
