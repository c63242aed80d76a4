// Package render writes the benchmarks' results as Markdown tables and SVG charts.
package render

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Table pads the columns, so that the Markdown also reads well in a terminal.
func Table(title, note string, header []string, rows [][]string) string {
	lines := append([][]string{header, make([]string, len(header))}, rows...)
	widths := make([]int, len(header))
	for _, cells := range lines {
		for i, cell := range cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for i, width := range widths {
		lines[1][i] = strings.Repeat("-", width)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "### %s\n\n", title)
	if note != "" {
		fmt.Fprintf(&text, "%s\n\n", note)
	}
	for _, cells := range lines {
		for i, cell := range cells {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
	return text.String() + "\n"
}

// Count shortens a large number, as in 12.3k or 4.56M.
func Count(n float64) string {
	switch {
	case n >= 1e6:
		return fmt.Sprintf("%.2fM", n/1e6)
	case n >= 1e4:
		return fmt.Sprintf("%.1fk", n/1e3)
	}
	return fmt.Sprintf("%.0f", n)
}
