package drill

import (
	"fmt"
	"strings"

	"github.com/seawall-go/seawall/internal/admin/connect"
)

// A Report is the outcome of a run. Its JSON form is the command's --json output.
type Report struct {
	Store    string       `json:"store"` // "memory" or "redis"
	Database connect.Kind `json:"database"`
	Drills   []Result     `json:"drills"`

	storeLabel, databaseLabel string
}

// A Result compares the two sides in one drill.
type Result struct {
	Name    string  `json:"name"`
	OK      bool    `json:"ok"` // Seawall kept its promises
	Plain   Figures `json:"plain"`
	Seawall Figures `json:"seawall"`
	// Broken says which promises it did not keep.
	Broken []string `json:"-"`

	drill Drill
}

func (r Result) verdict() string {
	if r.OK {
		return "ok"
	}
	return "BROKEN"
}

func (s *env) newReport() *Report {
	r := &Report{
		Store: "memory", storeLabel: "in-process (--redis URL uses a real Redis)",
		Database: s.database.Kind, databaseLabel: "SQLite, in a temporary file (--db URL uses PostgreSQL or MySQL)",
	}
	if s.options.Redis != nil {
		r.Store, r.storeLabel = "redis", s.options.Redis.String()
	}
	if s.options.Database != nil {
		r.databaseLabel = s.options.Database.String()
	}
	return r
}

// Err names each promise that Seawall broke. It is nil if there is none.
func (r *Report) Err() error {
	var lines []string
	for _, result := range r.Drills {
		for _, broken := range result.Broken {
			lines = append(lines, "\n  "+result.Name+": "+broken)
		}
	}
	if lines == nil {
		return nil
	}
	return fmt.Errorf("a promise was broken:%s", strings.Join(lines, ""))
}
