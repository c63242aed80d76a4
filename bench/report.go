package bench

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/seawall-go/seawall/bench/internal/render"
	"github.com/seawall-go/seawall/internal/base/lists"
)

type measure int

const (
	measureRate measure = iota
	measureAllocs
	measureBytes  // in Redis
	measureStored // the length of one value in Redis
	measureHeap
	measureP50
	measureP90
	measureP99
	measureFailed
	measureLoads
	measurePeak
	measureRecovery
	measureCount
)

// A figure names one measured number.
type figure struct {
	row, who string
	measure  measure
}

// A report is a run's results.
type report struct {
	out       io.Writer
	tables    []table
	figures   map[figure]float64
	discarded []string // samples that failed their check since the last table
}

// figure returns NaN for what was not measured.
func (r *report) figure(row, who string, m measure) float64 {
	if value, ok := r.figures[figure{row, who, m}]; ok {
		return value
	}
	return math.NaN()
}

func (r *report) add(t table) {
	if len(t.rows) == 0 {
		return
	}
	if len(r.discarded) > 0 {
		t.note = strings.TrimSpace(t.note + " Samples taken again: " + strings.Join(r.discarded, "; ") + ".")
		r.discarded = nil
	}
	r.tables = append(r.tables, t)
	fmt.Fprint(r.out, t.markdown())
}

func (r *report) markdown() string { return strings.Join(lists.Map(r.tables, table.markdown), "") }

type table struct {
	title, note string
	header      []string
	rows        [][]string
	bars        []bar // for the chart
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func (t table) markdown() string { return render.Table(t.title, t.note, t.header, t.rows) }

func times(ratio float64) string { return fmt.Sprintf("%.2f×", ratio) }

func count(n float64) string { return render.Count(n) }
