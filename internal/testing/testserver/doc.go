// Package testserver starts real, throwaway servers for tests, each on a free
// loopback port with a temporary directory. They stop when the test ends, and on
// Linux also when the test binary dies. A failed test logs their last output.
//
// A package that uses it starts with:
//
//	func TestMain(m *testing.M) { testserver.Main(m) }
//
// # Redis
//
// [Redis] starts the newest Redis on the machine; [Redis8], [Redis7], [Valkey],
// [Kvrocks] and [Bloom] start a particular server; [RedisTLS], [Cluster] and
// [Sentinel] start the other deployments. Each is private to its test.
// [Twemproxy] puts that proxy in front of one.
//
// # SQL
//
// [SharedPostgres], [SharedMySQL], [SharedMariaDB] and [SQLite] return an empty
// [Database], on a server that the test binary starts once. A test that stops or
// configures its server takes a private one from [Postgres], [MySQL] or
// [MariaDB]. SQLite's driver is slow to build, so the tests that need it import
// modernc.org/sqlite themselves.
//
// # Helpers
//
// [Eventually] polls, [Prefix] makes a random name, [Proxy] starts a fault proxy,
// [StartChild] runs part of a test in a process that can be killed, and [Promtool]
// finds the checker of alert rules.
//
// # Missing servers
//
// Programs are looked for in the repository's .tools, which "make test" fills,
// then on PATH, then where Debian puts them. SEAWALL_REQUIRE_SERVERS says what
// happens to a test whose server is missing:
//
//	unset  it skips, and says why
//	1      it fails without any Redis, PostgreSQL or promtool, or with neither MySQL
//	       nor MariaDB; otherwise it skips ("make test")
//	all    it fails (CI)
package testserver
