package testserver

import (
	"os/exec"
	"testing"
)

// Backup runs "redis-cli --rdb". A primary with no replica takes a new replication id as it makes a backlog for that.
func (r *RedisServer) Backup(t testing.TB) {
	t.Helper()
	r.changeID(t, func() {
		cli := exec.CommandContext(t.Context(), r.program.need(t).sibling("redis-cli"), "-u", r.url, "--rdb", r.own().path("backup.rdb"))
		if output, err := cli.CombinedOutput(); err != nil {
			t.Fatalf("redis-cli: %v\n%s", err, output)
		}
	})
}

// FreeBacklog does what happens an hour after a backup: the server frees the backlog, and takes another id.
func (r *RedisServer) FreeBacklog(t testing.TB) {
	t.Helper()
	r.changeID(t, func() { must(t, r.do(t, "CONFIG", "SET", "repl-backlog-ttl", 1).Err()) })
	must(t, r.do(t, "CONFIG", "SET", "repl-backlog-ttl", 3600).Err())
}

func (r *RedisServer) changeID(t testing.TB, change func()) {
	t.Helper()
	rdb := r.Client(t)
	id := func() string { return rdb.InfoMap(t.Context(), "replication").Item("Replication", "master_replid") }
	before := id()
	change()
	Eventually(t, "a new replication id", func() bool { return id() != before })
}
