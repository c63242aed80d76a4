package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/seawall-go/seawall/internal/admin/acl"
)

func manual(t *testing.T) string {
	text, err := os.ReadFile("../../docs/cli.md")
	must(t, err)
	return string(text)
}

func TestTheManualHasTheLeastACL(t *testing.T) {
	_, section, _ := strings.Cut(manual(t), "ACL SETUSER seawall on >PASSWORD")
	block, table, _ := strings.Cut(section, "```")
	rules, _ := seawall(t, exitOK, "acl", "--prefix", "shop")
	if got := strings.Join(strings.Fields(block), " "); got != strings.TrimSpace(rules) {
		t.Errorf("the manual has\n%s\nwant\n%s", got, rules)
	}
	base := strings.Fields(rules)
	for flag, setup := range map[string]acl.Setup{"--cluster": {Cluster: true}, "--bloom": {Bloom: true}, "--select": {Select: true}, "--hosted": {Hosted: true}} {
		var extra []string
		for _, command := range setup.Commands() {
			if !slices.Contains(base, "+"+command) {
				extra = append(extra, "+"+strings.ReplaceAll(command, "|", `\|`))
			}
		}
		wantText(t, table, "| `"+flag+"` | `"+strings.Join(extra, " ")+"`")
	}
}

func TestTheManualAndTheCommandsAgree(t *testing.T) {
	text, known := manual(t), map[string]bool{"--help": true, "--version": true}
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		if cmd.Example == "" {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, child := range cmd.Commands() {
			walk(child)
		}
		if cmd.HasSubCommands() {
			return
		}
		wantText(t, text, "`"+strings.TrimPrefix(cmd.CommandPath(), "seawall "))
		if cmd.Flag("json") == nil {
			t.Errorf("%s has no --json", cmd.CommandPath())
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { known["--"+flag.Name] = true })
	}
	walk(newRootCommand())
	for _, flag := range regexp.MustCompile(`--[a-z][a-z-]*`).FindAllString(text, -1) {
		if !known[flag] {
			t.Errorf("the manual has %s, and no command does", flag)
		}
	}
}
