package main

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// deniedNothing finds the refusals that a script would have swallowed. go-redis does without CLIENT.
func deniedNothing(t *testing.T, servers ...*testserver.RedisServer) {
	t.Helper()
	for _, server := range servers {
		denials, err := server.Client(t).ACLLog(t.Context(), 100).Result()
		must(t, err)
		for _, denial := range denials {
			if !strings.HasPrefix(denial.Object, "client") {
				t.Errorf("the user was denied %s %s", denial.Reason, denial.Object)
			}
		}
	}
}

// Without INFO and TIME, a real Redis gets the scripts that a hosted service does.
func TestTheHostedRulesAreEnoughAndNeeded(t *testing.T) {
	t.Parallel()
	server := testserver.Redis7(t, without("info", "time")...)
	addUser(t, "hunter2", []string{"--hosted"}, server)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "ops", Password: "hunter2"})
	t.Cleanup(func() { rdb.Close() })
	a := startApp(t, rdb, "--redis", "redis://ops:hunter2@"+server.Addr)
	a.useEveryCommand("ok rights: ", "ok hosted failovers: ")
	deniedNothing(t, server)

	for _, command := range []string{"pexpireat", "zscore"} {
		addUser(t, "hunter2", []string{"--hosted"}, server)
		must(t, server.Client(t).ACLSetUser(t.Context(), "ops", "-"+command).Err())
		wantText(t, a.run(exitFailure, "doctor"), "may not run "+command, "Redis refused the command", "`seawall acl --hosted`")
	}
}

func TestClusterRulesAreEnoughWithOrWithoutTheOptionalOnes(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t, 0)
	addUser(t, "hunter2", []string{"--cluster"}, cluster.Nodes...)
	a := startApp(t, cluster.Client(t), "--redis", "redis+cluster://ops:hunter2@"+cluster.Addrs()[0])
	a.read(1, "1")
	want := trialsPass
	for _, node := range cluster.Nodes {
		want = append(want, "ok trial entries "+node.Addr+": ")
	}
	a.diagnose(exitOK, nil, want...)
	deniedNothing(t, cluster.Nodes...)
	keys := 0
	for _, node := range cluster.Nodes {
		keys += len(contents(t, node))
		must(t, node.Client(t).ACLSetUser(t.Context(), "ops", "-pubsub|numsub", "-command").Err())
	}
	if keys != 1 {
		t.Errorf("the Cluster has %d keys, want only the product's", keys)
	}
	blamesNoRights(t, a.diagnose(exitOK, nil, append(want, "ok rights: with +pubsub|numsub", "ok rights: with +command")...))
}

// Such a user would name the history in another way than the application's other users.
func TestAUserWithoutTimeIsNotTakenForAHostedService(t *testing.T) {
	t.Parallel()
	for _, start := range []func(testing.TB, ...string) *testserver.RedisServer{testserver.Redis, testserver.Redis7} {
		server := start(t)
		addUser(t, "hunter2", []string{"--hosted"}, server)
		must(t, server.Client(t).ACLSetUser(t.Context(), "ops", "-time").Err())
		a := &app{t: t, flags: []string{"--redis", "redis://ops:hunter2@" + server.Addr, "--prefix", "shop", "--timeout", "20s"}}
		for _, f := range a.diagnose(exitFailure, nil, "fail scripting: heartbeat", "fail rights: may not run time").Findings {
			if f.Check == "hosted" {
				t.Errorf("got %+v", f)
			}
		}
	}
}
