package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/seawall-go/seawall/cmd/seawall/internal/drill"
	"github.com/seawall-go/seawall/internal/admin/connect"
)

func newDrillCommand() *cobra.Command {
	var (
		s       servers
		only    []string
		drills  []drill.Drill
		options drill.Options
	)
	cmd := &cobra.Command{
		Use:   "drill",
		Short: "Stage cache failures, and compare plain cache-aside with Seawall",
		Long: `Drill puts an SQL table of products through each failure twice, with plain cache-aside and
with Seawall, on the same database connections. It prints what it measured, marks where plain is
as good or better, and exits with 1 if Seawall breaks a promise.

With no flags it needs nothing installed. On real servers it uses keys and tables with a random
name, removes exactly those, also on Ctrl-C, and causes faults only on its own connections.

The drills:
` + drill.Catalog(),
		Example: `  seawall drill
  seawall drill --only stampede,stale-fill --json
  seawall drill --redis redis://localhost:6379 --db postgres://app@localhost/shop`,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flag("only").Changed && len(only) == 0 {
				return errors.New("--only: name at least one drill")
			}
			if drills, err = drill.Select(only); err != nil {
				return fmt.Errorf("--only: %w", err)
			}
			if err := s.parse(cmd, nil); err != nil {
				return err
			}
			if s.redis != nil && s.redis.Topology != connect.Standalone {
				return errors.New("--redis: the drill needs a standalone server, since it puts a proxy in front of it; under Sentinel, give the primary's own URL")
			}
			options.Redis, options.Database = s.redis, s.database
			return nil
		},
		RunE: work(func(cmd *cobra.Command, _ []string) error {
			options.Progress = cmd.ErrOrStderr()
			report, err := drill.Run(cmd.Context(), drills, options)
			if report == nil {
				return err
			}
			return errors.Join(show(cmd, report, report.WriteTable), report.Err(), err)
		}),
	}
	// A drill must not find its way to production through the environment.
	s.addRedisFlags(cmd, onlyByFlag)
	s.addDatabaseFlags(cmd, onlyByFlag)
	flags := cmd.Flags()
	flags.Lookup("redis").Usage = "redis:// or rediss:// `URL` (default: the in-process store)"
	flags.Lookup("db").Usage = "postgres://, mysql:// or sqlite: `URL` (default: a temporary SQLite file)"
	flags.Lookup("sentinel-password-file").Hidden = true
	flags.StringSliceVar(&only, "only", nil, "run only the drills with these comma-separated `names`")
	flags.Bool("json", false, "print every figure as JSON, in place of the table")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("only", completeDrills))
	return cmd
}

// completeDrills completes the last name of a comma-separated list.
func completeDrills(_ *cobra.Command, _ []string, typed string) (lists []cobra.Completion, _ cobra.ShellCompDirective) {
	earlier := typed[:strings.LastIndex(typed, ",")+1]
	for _, name := range drill.Names() {
		if strings.HasPrefix(earlier+name, typed) {
			lists = append(lists, earlier+name)
		}
	}
	return lists, cobra.ShellCompDirectiveNoFileComp
}
