package render

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

// A Panel is a set of bars on one scale.
type Panel struct {
	Title string
	Bars  []Bar
}

// A Bar is one contender's rate. Its Note follows the figure.
type Bar struct {
	Name, Note string
	Rate       float64
	Ours       bool
}

// The chart's geometry, in pixels.
const (
	chartWidth = 720
	margin     = 20
	barsLeft   = 210
	longestBar = 430
	noteWidth  = 150
	barHeight  = 14
	lineHeight = 20
)

// The chart brings its own background, so it is legible even where the page's theme is not the
// one that the browser reports.
const chartStyle = `<style>
text { font: 13px sans-serif; fill: #1f2328 }
.title, .ours { font-weight: bold }
.card { fill: #ffffff; stroke: #d0d7de }
.peer { fill: #8c959f }
rect.ours { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .card { fill: #0d1117; stroke: #30363d }
  rect.ours { fill: #4493f8 }
}
</style>
`

// Chart draws each panel's bars, fastest first. Every panel's scale starts at zero.
func Chart(title string, panels []Panel) string {
	var body strings.Builder
	y := margin
	for _, p := range panels {
		if len(p.Bars) == 0 {
			continue
		}
		fmt.Fprintf(&body, `<text class="title" x="%d" y="%d">%s</text>`+"\n", margin, y+barHeight-2, html.EscapeString(p.Title))
		y += lineHeight + 4
		bars := slices.SortedFunc(slices.Values(p.Bars), func(a, b Bar) int { return cmp.Compare(b.Rate, a.Rate) })
		longest := float64(longestBar)
		if slices.ContainsFunc(bars, func(b Bar) bool { return b.Note != "" }) {
			longest -= noteWidth
		}
		for _, b := range bars {
			barClass, textClass := "peer", "label"
			if b.Ours {
				barClass, textClass = "ours", "ours"
			}
			length, baseline := longest*b.Rate/bars[0].Rate, y+barHeight-2
			figure := strings.TrimSpace(Count(b.Rate) + " " + html.EscapeString(b.Note))
			fmt.Fprintf(&body, `<text class="%s" x="%d" y="%d" text-anchor="end">%s</text>`, textClass, barsLeft-8, baseline, html.EscapeString(b.Name))
			fmt.Fprintf(&body, `<rect class="%s" x="%d" y="%d" width="%.1f" height="%d"/>`, barClass, barsLeft, y, length, barHeight)
			fmt.Fprintf(&body, `<text class="%s" x="%.1f" y="%d">%s</text>`+"\n", textClass, barsLeft+length+6, baseline, figure)
			y += lineHeight
		}
		y += margin
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>%[7]s</title>
%[3]s<rect class="card" x="0.5" y="0.5" width="%[4]d" height="%[5]d" rx="6"/>
%[6]s</svg>
`, chartWidth, y, chartStyle, chartWidth-1, y-1, body.String(), html.EscapeString(title))
}
