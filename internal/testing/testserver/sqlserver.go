package testserver

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// engine is what differs between the SQL servers.
type engine struct {
	program    *program
	driver     string
	ready      string
	stopSignal syscall.Signal
	killSignal syscall.Signal
	refuseRoot bool
	adminDB    string // a database that always exists
	dataFlag   string // precedes the data directory, for initialise
	// initialise returns the command line that creates a data directory.
	initialise func(i *installation) []string
	// args returns the server's arguments.
	args func(s *server, settings []string) []string
	// client returns the command line that runs its standard input in d.
	client func(i *installation, d *Database) []string

	shared struct {
		once   sync.Once
		server *SQLServer
		err    error
	}
}

// SQLServer is a PostgreSQL, MySQL or MariaDB server. Its superuser (postgres,
// root) has no password. It never syncs to disk, so a commit survives the
// server's death but not the machine's.
type SQLServer struct {
	// Addr is its host and port.
	Addr string

	t        testing.TB // nil for a shared server
	engine   *engine
	settings []string
	server   *server
}

// Stop shuts the server down cleanly, ending its sessions.
func (s *SQLServer) Stop() { s.server.end(s.engine.stopSignal) }

// Kill crashes the server, and waits until it is gone.
func (s *SQLServer) Kill() { s.server.end(s.engine.killSignal) }

// Start starts a stopped or killed server again, on the same port and data.
func (s *SQLServer) Start() {
	s.t.Helper()
	must(s.t, s.server.start())
}

// StartElsewhere is Start on another port, which fences the server off from its clients. It changes Addr.
func (s *SQLServer) StartElsewhere() {
	s.t.Helper()
	must(s.t, s.server.launch())
	s.Addr = hostPort(s.server.ports[0])
}

// Remove kills the server and deletes its data, ahead of the test's end.
func (s *SQLServer) Remove() {
	s.t.Helper()
	must(s.t, s.server.close())
}

// NewDatabase creates an empty database.
func (s *SQLServer) NewDatabase(t testing.TB) *Database {
	t.Helper()
	name := Prefix()
	must(t, s.admin().exec("CREATE DATABASE "+name))
	return s.engine.database(s.Addr, name)
}

func (s *SQLServer) admin() *Database { return s.engine.database(s.Addr, s.engine.adminDB) }

// private starts a server for one test; fill creates its data directory.
func (e *engine) private(t testing.TB, settings []string, fill func(dir string) error) *SQLServer {
	t.Helper()
	e.program.need(t)
	s, err := e.start(settings, fill)
	must(t, err)
	s.t = t
	s.server.closeWith(t)
	return s
}

func (e *engine) start(settings []string, fill func(dir string) error) (*SQLServer, error) {
	s, err := newServer(e.program.title, e.ready)
	if err != nil {
		return nil, err
	}
	s.killSignal = e.killSignal
	s.command = func() *exec.Cmd { return e.command(e.program.find().path, e.args(s, settings)...) }
	if err = fill(s.path("data")); err == nil {
		err = e.chown(s.dir)
	}
	if err == nil {
		err = s.launch()
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return &SQLServer{Addr: hostPort(s.ports[0]), engine: e, settings: settings, server: s}, nil
}

// mainRuns says that closeShared will be called.
var mainRuns bool

func (e *engine) sharedDatabase(t testing.TB) *Database {
	t.Helper()
	if !mainRuns {
		t.Fatal("a shared server needs TestMain to call testserver.Main")
	}
	e.program.need(t)
	e.shared.once.Do(func() { e.shared.server, e.shared.err = e.start(nil, e.copyTemplate) })
	must(t, e.shared.err)
	d := e.shared.server.NewDatabase(t)
	if e.driver == "pgx" {
		// Each takes several megabytes. A failure costs only space: a replication
		// slot that the test left, for one, keeps the database until the server goes.
		t.Cleanup(func() { _ = e.shared.server.admin().exec("DROP DATABASE " + d.Name + " WITH (FORCE)") })
	}
	return d
}

func closeShared() (err error) {
	for _, e := range []*engine{postgres, postgres18, mysql, mariadb} {
		if e.shared.server != nil {
			err = errors.Join(err, e.shared.server.server.close())
		}
	}
	return err
}

// copyTemplate fills dir from a data directory that is made once for each
// version and user, since making one takes seconds.
func (e *engine) copyTemplate(dir string) error {
	found := e.program.find()
	command := e.initialise(found)
	// The installation's path is left out, or every checkout would leave a template behind.
	installation := filepath.Dir(filepath.Dir(found.path))
	id := sha256.Sum256([]byte(strings.ReplaceAll(fmt.Sprint(found.version, command, os.Geteuid()), installation, "")))
	template := filepath.Join(os.TempDir(), fmt.Sprintf("seawall-template-%x", id[:8]))
	if err := os.MkdirAll(template, 0o700); err != nil {
		return err
	}
	lock, err := os.Open(template)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}

	data := filepath.Join(template, "data")
	if _, err := os.Stat(data); err != nil {
		if err := e.makeTemplate(command, data); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return os.CopyFS(dir, os.DirFS(data))
}

// makeTemplate works aside and renames, so that no one finds half a template.
func (e *engine) makeTemplate(command []string, data string) error {
	work, err := os.MkdirTemp("", "seawall-test-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := e.chown(work); err != nil {
		return err
	}
	cmd := e.command(command[0], slices.Concat(command[1:], []string{e.dataFlag + filepath.Join(work, "data")})...)
	// Servers that share a temporary directory delete each other's files.
	cmd.Dir, cmd.Env = work, append(cmd.Env, "TMPDIR="+work)
	if _, err := run(cmd); err != nil {
		return err
	}
	return os.Rename(filepath.Join(work, "data"), data)
}

// nobody is the conventional id of the user and group that own nothing.
const nobody = 65534

func (e *engine) runsAsNobody() bool { return e.refuseRoot && os.Geteuid() == 0 }

func (e *engine) command(path string, args ...string) *exec.Cmd {
	cmd := cleanCommand(path, args...)
	if e.runsAsNobody() {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// chown gives dir to the user that the server runs as.
func (e *engine) chown(dir string) error {
	if !e.runsAsNobody() {
		return nil
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, nobody, nobody)
	})
}
