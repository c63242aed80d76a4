package bench

import (
	"github.com/seawall-go/seawall/bench/internal/render"
	"github.com/seawall-go/seawall/internal/base/lists"
)

type bar struct {
	name string
	rate float64
}

// chart draws a panel for each timed row.
func (r *report) chart() string {
	return render.Chart("Calls a second of Seawall and its peers; longer is faster", lists.Map(r.tables, func(t table) render.Panel {
		return render.Panel{Title: t.title + ": calls a second", Bars: lists.Map(t.bars, func(b bar) render.Bar {
			return render.Bar{Name: b.name, Rate: b.rate, Ours: b.name == nameSeawall}
		})}
	}))
}
