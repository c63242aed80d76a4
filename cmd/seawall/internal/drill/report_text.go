package drill

import (
	"fmt"
	"io"
	"math"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A column is a figure that the tables show for both sides. Less is better.
type column struct {
	label string
	of    func(Figures) int
}

var (
	queries       = column{"database queries", func(f Figures) int { return f.OriginCalls }}
	peak          = column{"queries at once", func(f Figures) int { return f.PeakDatabase }}
	failedReads   = column{"failed reads", func(f Figures) int { return f.FailedReads }}
	staleReads    = column{"stale reads", func(f Figures) int { return f.StaleReads }}
	doubledWrites = column{"doubled writes", func(f Figures) int { return f.DoubledWrites }}
	readP99       = column{"read p99, ms", func(f Figures) int { return int(math.Round(f.P99Millis)) }}
	poolWait      = column{"pool wait, ms", func(f Figures) int { return int(math.Round(f.PoolWaitP99Millis)) }}

	// costs are shown for every drill, whichever side they favour.
	costs = []column{queries, failedReads, readP99, poolWait}
)

var numbers = message.NewPrinter(language.English) // separates thousands

const (
	pairFormat = "%6v%1s %7v"
	pairWidth  = 15
)

// pair shows both sides' figures, and marks plain's if it is as good or better.
func (c column) pair(r Result) string {
	plain, guarded, mark := c.of(r.Plain), c.of(r.Seawall), ""
	if plain <= guarded {
		mark = "*"
	}
	return numbers.Sprintf(pairFormat, plain, mark, guarded)
}

var pairHeading = fmt.Sprintf(pairFormat, "Plain", "", "Seawall")

// WriteTable writes the report for people, within 100 columns.
func (r *Report) WriteTable(w io.Writer) {
	fmt.Fprintf(w, "\nEach failure hit the application twice: with plain cache-aside, then with Seawall.\n")
	fmt.Fprintf(w, "Store:    %s\nDatabase: %s\n\n", r.storeLabel, r.databaseLabel)
	r.writeHeadlines(w)
	r.writeCosts(w)
	r.writeNotes(w)
}

func (r *Report) writeHeadlines(w io.Writer) {
	const row = "%-17s  %-38s  %-17s  %s"
	fmt.Fprintf(w, row+"\n%s\n", "Drill", "What happens", "Lower is better", pairHeading, strings.Repeat("-", 97))
	for _, result := range r.Drills {
		d := result.drill
		fmt.Fprintf(w, row+"  %s\n", d.name, d.story, d.headline.label, d.headline.pair(result), result.verdict())
	}
}

func (r *Report) writeCosts(w io.Writer) {
	row := func(name string, cell func(column) string) {
		fmt.Fprintf(w, "%-17s", name)
		for _, c := range costs {
			fmt.Fprintf(w, "%*s", pairWidth+5, cell(c))
		}
		fmt.Fprintln(w)
	}
	fmt.Fprintln(w)
	row("", func(c column) string { return c.label })
	row("Drill", func(column) string { return pairHeading })
	fmt.Fprintln(w, strings.Repeat("-", 97))
	for _, result := range r.Drills {
		row(result.Name, func(c column) string { return c.pair(result) })
	}
}

func (r *Report) writeNotes(w io.Writer) {
	fmt.Fprintf(w, "\n* Plain is as good or better. Both sides have %d database connections, which is Seawall's budget.\n", budget)
	fmt.Fprintln(w, "Pool wait is the p99 of the time that the application's other queries waited for one.")
	kept, optIns, delays := 0, []string{}, ""
	for _, result := range r.Drills {
		if result.OK {
			kept++
		}
		if result.drill.optIn != "" {
			optIns = append(optIns, result.drill.optIn)
		}
		if delay := result.drill.delay(); delay != usualQueryDelay {
			delays += fmt.Sprintf(" (%d in %s)", delay.Milliseconds(), result.Name)
		}
		if p, s := result.Plain, result.Seawall; s.EarlyStaleReads > 0 {
			fmt.Fprintf(w, "In %s, Seawall served old values for up to %.0f ms, until its relay caught up.\n", result.Name, s.StalestMillis)
			fmt.Fprintf(w, "After that, %d of its reads were stale, and %d of plain's.\n", s.StaleReads-s.EarlyStaleReads, p.StaleReads-p.EarlyStaleReads)
		}
	}
	fmt.Fprintf(w, "\nSeawall kept its promises in %d of %d drills.\n", kept, len(r.Drills))
	if len(optIns) > 0 {
		fmt.Fprintf(w, "Opt-in parts that it used: %s.\n", strings.Join(optIns, ", "))
	}
	fmt.Fprintf(w, "The queries are real, each with %d ms added%s; the faults are staged.\ndocs/drill.md says how.\n", usualQueryDelay.Milliseconds(), delays)
}
