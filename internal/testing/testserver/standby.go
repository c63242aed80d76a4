package testserver

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// Standby starts a read-only server that replicates this one asynchronously, with the same
// settings. On PostgreSQL its name, for synchronous_standby_names, is "standby".
func (s *SQLServer) Standby(t testing.TB) *SQLServer {
	t.Helper()
	if s.engine.driver != "pgx" {
		return s.binlogReplica(t)
	}
	standby := s.engine.private(t, s.settings, func(dir string) error {
		_, err := run(cleanCommand(s.engine.program.find().sibling("pg_basebackup"),
			"--dbname="+s.admin().URL()+"&application_name=standby",
			"--pgdata="+dir, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"))
		return err
	})
	Eventually(t, "the standby to stream", func() bool {
		return standby.admin().CLI(t, "SELECT status FROM pg_stat_wal_receiver") == "streaming"
	})
	return standby
}

// binlogReplica starts empty, and reads the whole of the source's binlog.
func (s *SQLServer) binlogReplica(t testing.TB) *SQLServer {
	replica := s.engine.private(t, slices.Concat(s.settings, []string{"--server-id=2", "--read-only"}), func(dir string) error {
		if err := s.engine.copyTemplate(dir); err != nil {
			return err
		}
		if err := os.Remove(filepath.Join(dir, "auto.cnf")); !errors.Is(err, fs.ErrNotExist) { // MySQL's UUID
			return err
		}
		return nil
	})
	change := "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = 'root'; START REPLICA"
	if s.engine == mariadb {
		change = "CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s, MASTER_USER = 'root'; START REPLICA"
	}
	host, port, _ := net.SplitHostPort(s.Addr)
	replica.admin().CLI(t, fmt.Sprintf(change, host, port))
	return replica
}

// Detach stops a standby's replication, so that it lacks every later commit.
func (s *SQLServer) Detach() {
	s.t.Helper()
	if s.engine.driver != "pgx" {
		s.admin().CLI(s.t, "STOP REPLICA")
		return
	}
	s.admin().CLI(s.t, "ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()")
	Eventually(s.t, "the standby to stop streaming", func() bool {
		return s.admin().CLI(s.t, "SELECT count(*) FROM pg_stat_wal_receiver") == "0"
	})
}

// Promote makes a standby a primary.
func (s *SQLServer) Promote() {
	s.t.Helper()
	if s.engine.driver == "pgx" {
		s.admin().CLI(s.t, "SELECT pg_promote()")
	} else {
		s.admin().CLI(s.t, "STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF")
	}
}

// PauseReplay has a PostgreSQL standby go on receiving commits, but show none until ResumeReplay.
func (s *SQLServer) PauseReplay() {
	s.t.Helper()
	must(s.t, s.admin().exec("SELECT pg_wal_replay_pause()"))
}

// ResumeReplay ends a PauseReplay.
func (s *SQLServer) ResumeReplay() {
	s.t.Helper()
	must(s.t, s.admin().exec("SELECT pg_wal_replay_resume()"))
}
