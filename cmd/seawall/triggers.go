package main

import (
	"cmp"
	"errors"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/seawall-go/seawall/internal/admin"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/outbox"
)

func newTriggersCommand() *cobra.Command {
	var (
		c         schemaChange
		trigger   outbox.Trigger
		triggers  []outbox.Trigger
		drop, tag bool
		fields    = triggerFields(&trigger)
	)
	cmd := &cobra.Command{
		Use:   "triggers [CACHE --table TABLE --key COLUMN]",
		Short: "Make a table enqueue an invalidation for every write",
		Long: `Triggers does what Outbox.InstallTrigger does, or DropTrigger with --drop. Give names as the
database's catalogue has them. With no CACHE, it takes every [[trigger]] of the config file.

It is safe to repeat. If the trigger was missing, broken or different, the table is briefly locked,
and the relay then clears the cache. A trigger with another cache or key is another trigger: the
former one stays until it is dropped. Run it as the table's owner.

--print writes a script for the database's own client. For a migration tool that uses a driver,
add --json, and run the statements in order on one connection.`,
		Example: `  seawall outbox triggers product --table products --key id --version-column version
  seawall outbox triggers stock --table stock --key shop --key sku --print postgres
  seawall outbox triggers in-category --tag --table products --key category_id
  seawall outbox triggers product --table products --key id --drop
  seawall outbox triggers --config seawall.toml`,
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			described := tag
			fields.VisitAll(func(flag *pflag.Flag) { described = described || flag.Changed })
			switch {
			case len(args) == 0 && (described || triggers == nil):
				return errors.New("name the cache; or give none of a trigger's flags, and a --config that has a [[trigger]]")
			case len(args) == 0:
			case trigger.Table == "" || len(trigger.KeyColumns) == 0 && !tag:
				return errors.New("give --table and --key")
			case trigger.Separator == "":
				return errors.New("--separator is empty")
			default:
				if trigger.Cache = args[0]; tag {
					trigger.Cache, trigger.Tag = "", args[0]
				}
				triggers = []outbox.Trigger{trigger}
			}
			ddl := outbox.TriggerDDL
			if drop {
				ddl = outbox.DropTriggerDDL
			}
			return c.prepare(cmd, lists.Map(triggers, func(t outbox.Trigger) ddlMaker {
				return func(cfg outbox.Config) (outbox.DDL, error) { return ddl(cfg, t) }
			})...)
		},
		RunE: work(func(cmd *cobra.Command, _ []string) error {
			state, apply := "is installed", admin.Tables.InstallTrigger
			if drop {
				state, apply = "is absent", admin.Tables.DropTrigger
			}
			if c.print == "mysql" && !drop {
				slog.New(warningPrinter{cmd.ErrOrStderr()}).Warn("seawall: a relay that can't see this trigger neither watches it nor clears its cache",
					"fix", "grant the relay's user TRIGGER on the table")
			}
			done := lists.Map(triggers, func(t outbox.Trigger) string {
				return "The trigger for " + t.Cache + t.Tag + " on " + t.Table + " (" + cmp.Or(strings.Join(t.KeyColumns, ", "), "the whole table") + ") " + state
			})
			return c.run(cmd, done, func(tables admin.Tables) error {
				return errors.Join(lists.Map(triggers, func(t outbox.Trigger) error { return apply(tables, cmd.Context(), t) })...)
			})
		}),
	}
	c.addFlags(cmd)
	addTriggerList(cmd, &triggers)
	cmd.Flags().AddFlagSet(fields)
	cmd.Flags().BoolVar(&tag, "tag", false, "the name is a tag's; without --key, every write invalidates the tag with no key")
	cmd.Flags().BoolVar(&drop, "drop", false, "remove the trigger, and end its watch")
	return cmd
}

// triggerFields returns the flags that describe a trigger, but for its name.
func triggerFields(t *outbox.Trigger) *pflag.FlagSet {
	flags := &pflag.FlagSet{}
	flags.StringVar(&t.Table, "table", "", "the table's `name`")
	flags.StringVar(&t.Schema, "schema", "", "the `name` of its schema, on PostgreSQL")
	flags.StringSliceVar(&t.KeyColumns, "key", nil, "the key's `columns`, in order")
	flags.StringVar(&t.Separator, "separator", ":", "the `text` between the key's columns")
	flags.BoolVar(&t.FoldCase, "fold-case", false, "put the key in lower case")
	flags.BoolVar(&t.BinaryUUID, "binary-uuid", false, "each key column holds a UUID as 16 bytes")
	flags.StringVar(&t.VersionColumn, "version-column", "", "the integer `column` that becomes the floor")
	flags.DurationVar(&t.SecondDelete, "second-delete", 0, "repeat each invalidation after this delay")
	flags.StringVar(&t.Definer, "definer", "", "on MySQL, the `user@host` that it runs as (default: this user)")
	return flags
}

// addTriggerList lets a command take the config file's [[trigger]] sections.
func addTriggerList(cmd *cobra.Command, triggers *[]outbox.Trigger) {
	cmd.Flags().VarPF((*triggerList)(triggers), "trigger", "", "").Hidden = true
}

type triggerList []outbox.Trigger

func (*triggerList) String() string { return "" }
func (*triggerList) Type() string   { return "trigger" }

func (*triggerList) Set(string) error {
	return errors.New("give each trigger a [[trigger]] section in the config file")
}

func (l *triggerList) setSection(values section) error {
	var t outbox.Trigger
	fields := triggerFields(&t)
	fields.StringVar(&t.Cache, "cache", "", "")
	fields.StringVar(&t.Tag, "tag", "", "")
	if err := setFields(fields, values); err != nil {
		return err
	}
	*l = append(*l, t)
	return checkTarget(t.Table, t.Cache, t.Tag, t.KeyColumns)
}
