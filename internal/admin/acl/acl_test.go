package acl_test

import (
	"slices"
	"testing"

	"github.com/seawall-go/seawall/internal/admin/acl"
)

// redisstore's tests run the conformance suite under these rules.
func TestRulesFollowTheSetup(t *testing.T) {
	for setup, rule := range map[acl.Setup]string{
		{Prefix: "a*"}: `~a\*:*`, {Cluster: true}: "+asking", {Bloom: true}: "+bf.reserve", {Select: true}: "+select",
		{Hosted: true}: "+zscore",
	} {
		with, err := setup.Rules()
		without, _ := acl.Setup{}.Rules()
		if err != nil || !slices.Contains(with, rule) || slices.Contains(without, rule) {
			t.Errorf("%+v: got %q, %v, want it alone to have %q", setup, with, err, rule)
		}
	}
	if _, err := (acl.Setup{Prefix: "a +@all"}).Rules(); err == nil {
		t.Error("a prefix with a space is accepted")
	}
}
