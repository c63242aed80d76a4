package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/admin/doctor"
	"github.com/seawall-go/seawall/internal/testing/hosted"
)

func hostedApp(t *testing.T, service *hosted.Service) *app {
	url := service.URL()
	if service.Cluster {
		url = "redis+cluster://" + service.Addr
	}
	return startApp(t, service.Client(t), "--redis", url)
}

func TestEveryCommandWorksOnEachHostedService(t *testing.T) {
	t.Parallel()
	traits := map[string]string{
		"Serverless": "failovers shards", "Enterprise": "failovers", "EnterpriseSharded": "failovers shards", "EnterpriseOSS": "failovers shards",
		"TairProxy": "failovers shards reads", "TairSplitting": "failovers shards reads", "Upstash": "failovers reads",
	}
	for _, rules := range hosted.Services {
		t.Run(rules.Name, func(t *testing.T) {
			t.Parallel()
			service := hosted.Start(t, rules)
			report := hostedApp(t, service).useEveryCommand()
			blamesNoRights(t, report)
			var found []string
			for _, f := range report.Findings {
				if f.Check == "hosted" {
					found = append(found, f.Subject)
				}
			}
			if got := strings.Join(found, " "); got != traits[rules.Name] {
				t.Errorf("the traits are %q, want %q", got, traits[rules.Name])
			}
			roleUnknown := slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool { return f.Check == "replication" && f.Level == doctor.Skipped })
			if roleUnknown != (rules.Name == "Upstash") {
				t.Errorf("wrong about the role: %+v", report.Findings)
			}
			for _, shard := range service.Shards {
				if left := shard.Server.Client(t).Keys(t.Context(), "*!trial*").Val(); len(left) > 0 {
					t.Errorf("doctor left %q", left)
				}
			}
		})
	}
}

func TestDoctorFailsAServiceWithARuleThatTheLibraryCannotKeep(t *testing.T) {
	t.Parallel()
	for barred, want := range map[string]string{"HSET": "fail scripting: not allowed from script", "HINCRBY": "fail trial filter: adding a key"} {
		rules := hosted.Enterprise
		rules.NotInScripts = append([]string{barred}, rules.NotInScripts...)
		a := &app{t: t, flags: []string{"--redis", hosted.Start(t, rules).URL(), "--timeout", "20s"}}
		blamesNoRights(t, a.diagnose(exitFailure, nil, want))
	}
}

func TestDoctorIsNotMisledByAReplicaThatLags(t *testing.T) {
	t.Parallel()
	service := hosted.Start(t, hosted.Upstash)
	service.HoldReplicas()
	hostedApp(t, service).diagnose(exitUnknownName, nil, trialsPass...)
}

func TestDoctorNamesTheKindOfURLThatAServiceNeeds(t *testing.T) {
	t.Parallel()
	for url, fix := range map[string]string{
		hosted.Start(t, hosted.MemoryDB).URL():                              "redis+cluster://",
		"redis+cluster://" + hosted.Start(t, hosted.EnterpriseSharded).Addr: "take +cluster out",
	} {
		a := &app{t: t, flags: []string{"--redis", url, "--timeout", "20s"}}
		wantText(t, a.run(exitFailure, "doctor"), fix)
	}
}
