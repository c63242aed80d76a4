package main

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/testing/testserver"
)

func shipped(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("../../deploy", name))
	must(t, err)
	return string(text)
}

func TestKubernetesManifestStartsARelayThatPassesItsProbes(t *testing.T) {
	manifest, root := shipped(t, "kubernetes.yaml"), t.TempDir()
	find := func(pattern string) [][]string {
		found := regexp.MustCompile(pattern).FindAllStringSubmatch(strings.ReplaceAll(manifest, "/etc/seawall", root), -1)
		if found == nil {
			t.Fatalf("the manifest has no %s", pattern)
		}
		return found
	}
	for _, mount := range find(`mountPath: ([^,]+)`) {
		must(t, os.Mkdir(mount[1], 0o700))
	}
	for _, file := range find(`password-file = "(.*)"`) {
		rewrite(t, file[1], "secret")
	}
	rewrite(t, filepath.Join(root, "config", "seawall.toml"), find(`(?s)seawall.toml: \|\n(.*?)---`)[0][1])
	server := testserver.Redis(t)
	addUser(t, "secret", nil, server)
	_, url := shopDatabase(t, testserver.SharedPostgres(t))

	args := strings.ReplaceAll(strings.NewReplacer(",", "", `"`, "").Replace(find(`args: \[(.*)\]`)[0][1]), ":9464", "127.0.0.1:0")
	_, address := (&app{t: t}).startDaemon(args, "--redis", "redis://ops@"+server.Addr, "--db", url)
	for _, probe := range find(`path: (/\w+)`) {
		await(t, address+probe[1], http.StatusOK, "")
	}
	await(t, address+"/healthz", http.StatusOK, "true")
}

func TestShippedConfigFileGivesItsTriggers(t *testing.T) {
	stdout, stderr := seawall(t, exitOK, "outbox", "triggers", "--print", "mysql", "--config", writeFile(t, shipped(t, "seawall.toml")))
	wantText(t, stdout, "'product'", "'in-category'")
	wantText(t, stderr, "grant the relay's user TRIGGER")
}
