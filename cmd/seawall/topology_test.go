package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/admin/doctor"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

const password = "hunter2 @/%"

// useEveryCommand takes the app's Redis through every command that uses it, and wants these findings of doctor.
func (a *app) useEveryCommand(findings ...string) doctor.Report {
	t := a.t
	db, url := shopDatabase(t, testserver.SQLite(t))
	a.read(3, "1", "2", "3") // in Cluster, on three primaries
	wantText(t, a.run(exitOK, "inspect product 1"), "the row is cached")
	a.run(exitOK, "invalidate product 1 2")
	a.read(2, "1", "2", "3")
	a.run(exitOK, "filter rebuild product", "--db", url, "--query", "SELECT id FROM products")
	a.run(exitOK, "filter status")
	execute(t, db, "UPDATE products SET version = 2")
	relay, _ := a.startRelay(url)
	a.read(3, "1", "2", "3")
	report := a.diagnose(exitOK, []string{"--db", url},
		slices.Concat(findings, trialsPass, []string{"ok caches: product", "ok filter product: ready", "ok watermark: ", "ok outbox: "})...)
	relay.Signal(syscall.SIGTERM)
	must(t, relay.Wait())
	a.run(exitOK, "clear product --yes")
	a.read(3, "1", "2", "3")
	return report
}

// operate is useEveryCommand for a user with a password.
func (a *app) operate() {
	t := a.t
	a.useEveryCommand("ok rights: ")
	text := a.run(exitFailure, "doctor", "--redis-password-file", writeFile(t, "hunter2"))
	if wantText(t, text, "WRONGPASS", "--askpass"); strings.Contains(text, "hunter2") {
		t.Errorf("the password is shown:\n%s", text)
	}
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func keyFile(server *testserver.RedisServer) string {
	return filepath.Join(filepath.Dir(server.CAFile), "key.pem")
}

func TestStandaloneWithTLSAClientCertificateAndAnACLUser(t *testing.T) {
	server := testserver.RedisTLS(t)
	addUser(t, password, []string{"--select"}, server)
	options := server.Options()
	pair, err := tls.LoadX509KeyPair(server.CAFile, keyFile(server))
	must(t, err)
	options.DB, options.TLSConfig = 2, options.TLSConfig.Clone()
	options.TLSConfig.Certificates = []tls.Certificate{pair}
	rdb := redis.NewClient(options)
	t.Cleanup(func() { rdb.Close() })
	must(t, rdb.Do(t.Context(), "config", "set", "tls-ca-cert-file", server.CAFile, "tls-auth-clients", "yes").Err())

	url := "rediss://ops@" + server.Addr + "/2"
	a := startApp(t, rdb, "--redis", url, "--redis-password-file", writeFile(t, "\ufeff"+password+"\r\n"))
	a.diagnose(exitFailure, nil, "fail redis: certificate")
	a.flags = append(a.flags, "--redis-ca", server.CAFile)
	a.diagnose(exitFailure, nil, "fail redis: ")
	a.flags = append(a.flags, "--redis-cert", server.CAFile, "--redis-key", keyFile(server))
	a.diagnose(exitFailure, []string{"--redis-server-name", "other.test"}, "fail redis: other.test")
	a.operate()
}

func TestClusterWithTLSAndAnACLUser(t *testing.T) {
	cluster, certified := testserver.Cluster(t, 0), testserver.RedisTLS(t)
	addUser(t, password, []string{"--cluster"}, cluster.Nodes...)
	var addrs []string
	for _, node := range cluster.Nodes {
		port := freePort(t)
		addrs = append(addrs, "127.0.0.1:"+port)
		must(t, node.Client(t).Do(t.Context(), "config", "set", "tls-cert-file", certified.CAFile, "tls-key-file", keyFile(certified),
			"tls-auth-clients", "no", "tls-port", port).Err())
	}
	for _, addr := range addrs {
		node := redis.NewClient(&redis.Options{Addr: addr, TLSConfig: certified.Options().TLSConfig})
		defer node.Close()
		if strings.HasPrefix(node.InfoMap(t.Context()).Item("Server", "redis_version"), "7.0.") {
			t.Skip("Redis 7.0 can't serve TLS beside a plain Cluster")
		}
		testserver.Eventually(t, "every TLS port to be known", func() bool {
			known := node.ClusterNodes(t.Context()).Val()
			return strings.Contains(known, addrs[0]) && strings.Contains(known, addrs[1]) && strings.Contains(known, addrs[2])
		})
	}
	a := startApp(t, cluster.Client(t), "--redis", "rediss+cluster://ops@"+strings.Join(addrs, ","),
		"--redis-ca", certified.CAFile, "--redis-password-file", writeFile(t, password))
	a.operate()
	wantText(t, a.run(exitFailure, "clear product --yes", "--redis", "rediss://ops@"+addrs[0]), "rediss+cluster://")
	cluster.Nodes[0].Kill()
	a.diagnose(exitFailure, nil, "fail redis "+addrs[0]+": does not answer", "ok version "+addrs[1]+": ")
}

func TestSentinelWithTLSAndAnACLUser(t *testing.T) {
	primary, port := testserver.RedisTLS(t), freePort(t)
	addUser(t, password, nil, primary)
	config := writeFile(t, fmt.Sprintf("bind 127.0.0.1\nport 0\ntls-port %s\ntls-replication yes\ntls-auth-clients no\n"+
		"tls-cert-file %[2]q\ntls-ca-cert-file %[2]q\ntls-key-file %[3]q\nrequirepass watchman\nsentinel monitor shop %s 1\n",
		port, primary.CAFile, keyFile(primary), strings.Replace(primary.Addr, ":", " ", 1)))
	ctx, cancel := context.WithCancel(context.Background())
	sentinel := exec.CommandContext(ctx, primary.Client(t).InfoMap(ctx).Item("Server", "executable"), config, "--sentinel")
	must(t, sentinel.Start())
	t.Cleanup(func() {
		cancel()
		_ = sentinel.Wait()
	})
	a := startApp(t, primary.Client(t), "--redis", "rediss+sentinel://ops@127.0.0.1:"+port+"/shop", "--redis-ca", primary.CAFile)
	t.Setenv("SEAWALL_REDIS_PASSWORD", password)
	t.Setenv("SEAWALL_SENTINEL_PASSWORD", "watchman")
	testserver.Eventually(t, "the sentinel to start", func() bool { return a.try("doctor") == exitUnknownName })
	a.operate()
}

func TestRelayFollowsASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := testserver.Sentinel(t)
	a := startApp(t, sentinel.Client(t), "--redis", "redis+sentinel://"+sentinel.Sentinel.Addr+"/"+sentinel.MasterName)
	db, url := shopDatabase(t, testserver.SQLite(t))
	a.startRelay(url)
	a.diagnose(exitOK, nil, "ok watermark: ")
	a.diagnose(exitFailure, []string{"--redis", sentinel.Sentinel.URL()}, "fail redis: it is a sentinel")
	sentinel.Primary.Kill()
	sentinel.Failover()
	execute(t, db, "UPDATE products SET version = 5")
	testserver.Eventually(t, "the new primary to be invalidated", func() bool {
		return a.try("outbox status", "--db", url) == exitOK && a.rdb.Exists(t.Context(), "shop:product:1").Val() == 1
	})
}

func TestSettingsAndPasswordsComeFromTheEnvironment(t *testing.T) {
	a, server := standaloneApp(t)
	a.read(1, "1")
	addUser(t, password, nil, server)
	t.Setenv("SEAWALL_REDIS", "redis://ops@"+server.Addr)
	t.Setenv("SEAWALL_REDIS_PASSWORD", password)
	t.Setenv("SEAWALL_PREFIX", "shop")
	seawall(t, exitOK, "inspect", "product", "1")
	seawall(t, exitFailure, "inspect", "product", "1", "--prefix", "other")
	if stdout, _ := seawall(t, exitOK, "inspect", "--help"); strings.Contains(stdout, server.Addr) {
		t.Errorf("the help shows the variable's value:\n%s", stdout)
	}

	database := testserver.SharedMariaDB(t)
	user := testserver.Prefix()
	execute(t, database.Open(t), "CREATE USER "+user+" IDENTIFIED BY '"+password+"'", "GRANT ALL ON "+database.Name+".* TO "+user)
	t.Setenv("SEAWALL_DB", "mysql://"+user+"@"+database.Addr+"/"+database.Name)
	seawall(t, exitFailure, "outbox", "migrate")
	t.Setenv("SEAWALL_DB_PASSWORD", password)
	seawall(t, exitOK, "outbox", "migrate")
}

func TestDrillTakesPasswordsAndTLSButNoServerFromTheEnvironment(t *testing.T) {
	server := testserver.RedisTLS(t)
	must(t, server.Client(t).ACLSetUser(t.Context(), "ops", "on", ">"+password, "~*", "&*", "+@all").Err())
	t.Setenv("SEAWALL_REDIS", "rediss://ops@"+server.Addr)
	t.Setenv("SEAWALL_REDIS_CA", server.CAFile)
	t.Setenv("SEAWALL_REDIS_PASSWORD", password)
	stdout, _ := seawall(t, exitOK, "drill", "--only", "stale-fill", "--json")
	wantText(t, stdout, `"store": "memory"`)
	stdout, _ = seawall(t, exitOK, "drill", "--only", "stale-fill", "--json", "--redis", "rediss://ops@"+server.Addr)
	wantText(t, stdout, `"store": "redis"`)
}

func TestMySQLOverTLSWithAPrivateAuthority(t *testing.T) {
	t.Parallel()
	certified, stranger := testserver.RedisTLS(t), testserver.RedisTLS(t) // for their certificates
	server := testserver.MariaDB(t, "--ssl", "--ssl-cert="+certified.CAFile, "--ssl-key="+keyFile(certified))
	url := server.NewDatabase(t).URL() + "?sslrootcert="
	_, stderr := seawall(t, exitFailure, "outbox", "migrate", "--db", url+stranger.CAFile)
	wantText(t, stderr, "certificate")
	seawall(t, exitOK, "outbox", "migrate", "--db", url+certified.CAFile)
}
