package doctor

import (
	"context"
	"strings"

	"github.com/seawall-go/seawall/cdc"
	"github.com/seawall-go/seawall/internal/relay/changelog"
	"github.com/seawall-go/seawall/internal/store"
)

func boundToCDC(survey store.Survey) bool {
	return strings.HasPrefix(survey.Database, changelog.IDPrefix)
}

func checkCDC(ctx context.Context, d *diagnosis) {
	d.usesCDC = d.WantCDC || len(d.CDC.Mappings) > 0
	var survey store.Survey
	if d.admin != nil {
		survey, _ = d.admin.Survey(ctx, d.Source) // checkWatermarks has reported a failure
	}
	servedByCDC := boundToCDC(survey)
	if d.usesCDC = d.usesCDC || servedByCDC; !d.usesCDC {
		return
	}
	var findings []cdc.Finding
	log, err := d.Database.Log()
	if err == nil {
		findings, err = cdc.Check(ctx, log, d.CDC)
	}
	if err != nil {
		d.on("cdc", "").fail("Correct --db, --name or --map.", "%v", err)
		return
	}
	for _, f := range findings {
		switch t := d.on("cdc", f.Check); {
		case f.Problem == "":
			t.ok("in order")
		case f.Warning:
			t.warn(f.Fix, "%s", f.Problem)
		default:
			d.blame(f.Fix)
			t.fail(f.Fix, "%s", f.Problem)
		}
	}
	if servedByCDC {
		d.checkPlace(ctx, log, survey.Database)
	}
	if len(d.CDC.Mappings) == 0 {
		d.on("cdc", "tables").skip("Pass the consumer's --map flags to check them.", "the mappings were not given")
	}
}

// checkPlace compares the database with the one that the source is bound to, whose identity is "id@place".
func (d *diagnosis) checkPlace(ctx context.Context, log cdc.Log, boundTo string) {
	session, err := changelog.Of(log).Open(ctx, d.CDC.Name+"_cdc", nil) // cdc.Check has checked the name
	if err != nil {
		d.on("cdc", "source").skip("Run doctor again once the database is steady.", "its database is unchecked: %v", err)
		return
	}
	defer session.Close()
	if _, place := session.Place(); !strings.HasSuffix(boundTo, "@"+place) {
		d.failAsCopy(d.on("cdc", "source"), "cdc")
	}
}
