package main

import (
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	library "github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/admin/doctor"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

var trialsPass = []string{
	"ok trial entries: ", "ok trial notifications: ", "ok trial filter: ", "ok trial watermark: ", "ok trial fleet: ", "ok trial clear: ",
}

// without returns the arguments of a server that lacks some commands.
func without(commands ...string) (args []string) {
	for _, command := range commands {
		args = append(args, "--rename-command", command, "")
	}
	return args
}

// blamesNoRights fails the test if a fault is put down to the user's ACL.
func blamesNoRights(t *testing.T, report doctor.Report) {
	t.Helper()
	for _, f := range report.Findings {
		if (f.Level == doctor.Failure || f.Level == doctor.Warning) && (f.Check == "rights" || strings.Contains(f.Fix, "seawall acl")) {
			t.Errorf("the ACL is blamed: %+v", f)
		}
	}
}

func TestDoctorFailsAServerThatLacksWhatTheLibrarySends(t *testing.T) {
	t.Parallel()
	for command, want := range map[string]string{
		"evalsha":  "fail scripting: heartbeat",
		"mget":     "fail trial entries: reading what was filled",
		"setrange": "fail trial entries: renewing a lease",
		"unlink":   "fail trial entries: removing an entry",
		"publish":  "fail trial notifications: PUBLISH fails",
		"bitop":    "fail trial filter: building a filter",
		"getbit":   "fail trial filter: asking a filter",
		"hincrby":  "fail trial filter: adding a key",
		"hmget":    "fail trial watermark: reading the history",
		"zadd":     "fail trial fleet: joining",
		"scan":     "fail trial clear: clearing",
	} {
		t.Run(command, func(t *testing.T) {
			server := testserver.Redis7(t, without(command)...) // which has no BF.*
			a := &app{t: t, flags: []string{"--redis", server.URL(), "--timeout", "20s"}}
			blamesNoRights(t, a.diagnose(exitFailure, nil, want))
			for key := range contents(t, server) {
				if server.Client(t).PTTL(t.Context(), key).Val() == -1 {
					t.Errorf("%s is left for good", key)
				}
			}
		})
	}
}

func TestDoctorPassesAServerThatHidesItsAdministration(t *testing.T) {
	t.Parallel()
	a, _ := standaloneApp(t, without("config", "acl", "role", "command", "client", "info")...)
	a.read(1, "1")
	blamesNoRights(t, a.diagnose(exitOK, []string{"--strict"}, append(trialsPass, "ok hosted failovers: docs/hosted.md",
		"skip version: could not be checked", "skip memory: could not be checked", "skip replication: could not be checked")...))
}

func TestDoctorSaysWhatAMissingPubSubRightCostsAndDisturbsNoLocalTier(t *testing.T) {
	t.Parallel()
	a, server := standaloneApp(t)
	near := a.cache(library.Config[string, string]{Name: "near", Local: &library.LocalConfig{Size: 10, TTL: time.Hour}})
	get := func() string {
		row, err := near.Get(t.Context(), "1")
		must(t, err)
		return row
	}
	testserver.Eventually(t, "a local copy", func() bool { return get() != "" && near.Stats().Local.Found > 0 })
	must(t, a.rdb.Del(t.Context(), "shop:near:1").Err()) // so that only the copy spares a load
	a.read(1, "1")
	loads := a.loads.Load()

	asUser := []string{"--redis", "redis://ops:hunter2@" + server.Addr}
	for revoked, want := range map[string][]string{
		"+ping":      trialsPass,
		"-subscribe": {"fail rights: subscribe shop:!drop", "warn trial notifications: the local tier is off", "ok trial entries: "},
		"-publish":   {"fail rights: publish shop:!drop", "fail trial notifications: empties every process's local tier", "skip trial entries: "},
		"resetchannels": {
			"fail trial notifications: empties every process's local tier", "warn trial notifications: the local tier is off",
		},
	} {
		addUser(t, "hunter2", nil, server)
		must(t, server.Client(t).ACLSetUser(t.Context(), "ops", revoked).Err())
		code := exitFailure
		if slices.Equal(want, trialsPass) {
			code = exitOK
		}
		for _, f := range a.diagnose(code, asUser, want...).Findings {
			if f.Subject == "notifications" && f.Level != doctor.OK {
				wantText(t, f.Fix, "`seawall acl`")
			}
		}
	}
	if a.rdb.Exists(t.Context(), "shop:!unannounced").Val() != 0 {
		t.Error("the local tiers were told to empty themselves")
	}
	if get(); a.loads.Load() != loads {
		t.Error("the local copy was dropped")
	}
}

func TestEveryCommandNamesTwemproxy(t *testing.T) {
	t.Parallel()
	addr := testserver.Twemproxy(t, testserver.Redis(t))
	a := &app{t: t, flags: []string{"--redis", "redis://" + addr}}
	_, db := shopDatabase(t, testserver.SQLite(t))
	const cause = "closes the connection at HELLO, as twemproxy does"
	for _, url := range []string{"redis://" + addr, "redis+cluster://" + addr} {
		wantText(t, a.diagnose(exitFailure, []string{"--redis", url}, "fail redis: "+cause).Findings[0].Fix, "at Redis itself")
	}
	for _, command := range []string{"inspect c k", "invalidate c k", "clear c --yes", "filter status", "outbox retire --yes", "drill"} {
		wantText(t, a.run(exitFailure, command), cause)
	}
	// CDC refuses SQLite before it connects.
	wantText(t, a.run(exitFailure, "cdc retire --yes", "--db", testserver.SharedPostgres(t).URL()), cause)
	for _, command := range []string{"relay --listen off", "outbox status", "outbox rebind --yes", "filter rebuild c --query SELECT"} {
		wantText(t, a.run(exitFailure, command, "--db", db), cause)
	}
}

func TestDoctorTellsOtherFailuresToConnectFromTwemproxy(t *testing.T) {
	t.Parallel()
	for url, fix := range map[string]string{
		"redis://" + testserver.RedisTLS(t).Addr:                             "start --redis with rediss",
		"redis+cluster://" + testserver.Redis(t, without("cluster")...).Addr: "take +cluster out",
	} {
		a := &app{t: t, flags: []string{"--redis", url}}
		f := a.diagnose(exitFailure, nil, "fail redis: ").Findings[0]
		if wantText(t, f.Fix, fix); strings.Contains(f.Message, "at HELLO") {
			t.Errorf("%s is taken for twemproxy: %s", url, f.Message)
		}
	}
}

// rewritingProxy returns the address of a proxy that changes a text in what its clients send.
func rewritingProxy(t *testing.T, addr, from, to string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var workers sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		workers.Wait()
	})
	serve := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		defer server.Close()
		workers.Go(func() { _, _ = io.Copy(client, server) })
		for buffer := make([]byte, 1<<16); err == nil; {
			var n int
			if n, err = client.Read(buffer); err == nil {
				_, err = io.WriteString(server, strings.ReplaceAll(string(buffer[:n]), from, to))
			}
		}
	}
	workers.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			workers.Go(func() { serve(client) })
		}
	})
	return listener.Addr().String()
}

func TestDoctorFindsMessagesThatAreLostWithoutAnError(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before string // the argument that comes before the channel
		code   int
		want   string
	}{
		"by client": {"publish", exitUnknownName, "warn trial notifications: the local tier is off"},
		"by script": {"shop:!wake", exitFailure, "fail trial notifications: local copies can be stale"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr := rewritingProxy(t, testserver.Redis(t).Addr, c.before+"\r\n$10\r\nshop:!drop", c.before+"\r\n$10\r\nshop:!lost")
			a := &app{t: t, flags: []string{"--redis", "redis://" + addr, "--prefix", "shop"}}
			blamesNoRights(t, a.diagnose(c.code, nil, c.want))
		})
	}
}
