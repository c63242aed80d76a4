package testserver

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
)

// Twemproxy starts twemproxy in front of a server, and returns its address.
func Twemproxy(t testing.TB, behind *RedisServer) string {
	t.Helper()
	path := twemproxyProgram.need(t).path
	s, err := newServer(twemproxyProgram.title, `run, rabbit run`)
	must(t, err)
	s.closeWith(t)
	s.portCount = 2 // the second is for its statistics
	s.command = func() *exec.Cmd {
		config := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  servers:\n   - %s:1\n", hostPort(s.ports[0]), behind.Addr)
		must(t, os.WriteFile(s.path("config.yml"), []byte(config), 0o600))
		return exec.Command(path, "--conf-file", s.path("config.yml"), "--output", s.path("output.log"),
			"--pid-file", s.path("pid"), "--stats-addr", loopback, "--stats-port", s.port(1))
	}
	must(t, s.launch())
	addr := hostPort(s.ports[0])
	Eventually(t, "twemproxy to listen", func() bool { // which it does not log
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return addr
}
