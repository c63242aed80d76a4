package seawall_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
)

func TestAuditCatchesAndRepairsWritesBehindTheCache(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		replica := newTable()
		p := w.start(w.replicated(replica), func(c *config) { c.NotFoundTTL = time.Minute })
		_, err := p.GetMany(t.Context(), append(span(1, 20), 2000, 2001))
		check(t, err)
		w.db.write(1)
		w.db.remove(2)
		w.db.write(2000)

		report, err := p.Audit(t.Context(), seawall.AuditConfig{Grace: time.Millisecond, NoRepair: true})
		check(t, err)
		equal(t, "report", fmt.Sprint(report), "{22 [{item 1 changed false } {item 2 deleted false } {item 2000 created false }]}")
		p.want(1, 1)

		_, err = p.Audit(t.Context(), seawall.AuditConfig{Grace: time.Millisecond})
		check(t, err)
		p.want(1, 2)
		p.wantErr(2, seawall.ErrNotFound)
		p.want(2000, 1)
		stats := p.Stats()
		equal(t, "audited, mismatches, repairs", [3]uint64{stats.Audited, stats.Mismatches, stats.Repairs}, [3]uint64{44, 6, 3})
	})
}

func TestAuditorRaisesNoFalseAlarmUnderChurn(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		var alarms []seawall.Mismatch
		p, writer := w.start(func(c *config) { c.Hooks.OnMismatch = func(m seawall.Mismatch) { alarms = append(alarms, m) } }), w.start()
		w.db.delay.Store(int64(time.Millisecond))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		together(21, func(id int) {
			if id == 0 {
				if err := p.RunAuditor(ctx, seawall.AuditConfig{Interval: time.Second}); err != nil {
					t.Error(err)
				}
			}
			// Each entry differs from its row nearly all the time, but never for a whole grace.
			for id > 0 && ctx.Err() == nil {
				_, _ = p.Get(ctx, id)
				w.db.write(id)
				time.Sleep(time.Duration(id) * 200 * time.Millisecond)
				_ = writer.Invalidate(t.Context(), id)
			}
		})
		between(t, "entries audited", p.Stats().Audited, 300, 500)
		equal(t, "alarms", len(alarms), 0)
	})
}

func TestEntryNewerThanTheLoadItIsComparedWithIsNoMismatch(t *testing.T) {
	for mode, lastLook := range map[seawall.Mode]time.Duration{seawall.ModeOn: 5 * time.Second, seawall.ModeShadow: 10 * time.Second} {
		inFakeTime(t, func(t *testing.T, w *world) {
			writer, began, overtaken := w.start(), time.Now(), false
			writer.want(1, 1)
			p := w.start(func(c *config) {
				c.Mode = mode
				c.Hooks.OnLoad = func(ctx context.Context, _ seawall.LoadInfo) (context.Context, func(error)) {
					if time.Since(began) >= lastLook {
						w.db.write(1) // after the grace, and its invalidation is yet to come
					}
					return ctx, func(error) {
						if !overtaken {
							overtaken = true
							writer.want(1, w.write(writer, 1))
						}
					}
				}
			})
			if mode == seawall.ModeShadow {
				p.want(1, 1)
				time.Sleep(11 * time.Second)
			} else {
				_, err := p.Audit(t.Context(), seawall.AuditConfig{})
				check(t, err)
			}
			stats := p.Stats()
			equal(t, "audited and mismatches in mode "+string(mode), [2]uint64{stats.Audited, stats.Mismatches}, [2]uint64{1, 0})
		})
	}
}

func TestAuditChecksASampleWithinTheBudget(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(w.batched)
		_, err := p.GetMany(t.Context(), span(1, 1000))
		check(t, err)
		for _, id := range span(501, 500) {
			w.db.write(id)
		}
		report, err := p.Audit(t.Context(), seawall.AuditConfig{Sample: 200})
		check(t, err)
		equal(t, "checked", report.Checked, 200)
		between(t, "mismatches, with half of the rows changed", len(report.Mismatches), 55, 145)
		equal(t, "loads that the origin admitted", int(p.Stats().Budget.Calls), w.db.loads())
	})
}

func auditOf[K comparable](t *testing.T, key K, change func(*seawall.Config[K, int])) (seawall.AuditReport, error) {
	loads := 0
	cfg := seawall.Config[K, int]{Name: "n", TTL: time.Hour, Load: func(_ context.Context, got K) (int, error) {
		if loads++; got != key {
			t.Errorf("loaded %v, want %v", got, key)
		}
		return loads, nil
	}}
	change(&cfg)
	c := open(t, cfg)
	_, err := c.Get(t.Context(), key)
	check(t, err)
	return c.Audit(t.Context(), seawall.AuditConfig{Grace: 1})
}

func TestAuditUsesTheCachesKeysAndEquality(t *testing.T) {
	report, err := auditOf(t, netip.MustParseAddr("127.0.0.1"), func(*seawall.Config[netip.Addr, int]) {})
	equal(t, "a TextUnmarshaler", fmt.Sprint(len(report.Mismatches), err), "1 <nil>")
	report, err = auditOf(t, uint8(200), func(c *seawall.Config[uint8, int]) { c.Equal = func(int, int) bool { return true } })
	equal(t, "with Equal", fmt.Sprint(report, err), "{1 []} <nil>")

	prefixed := func(c *seawall.Config[string, int]) { c.KeyText = func(key string) string { return "k" + key } }
	if _, err = auditOf(t, "a", prefixed); err == nil || !strings.Contains(err.Error(), "Config.ParseKey") {
		t.Errorf("without ParseKey: got %v", err)
	}
	report, err = auditOf(t, "a", func(c *seawall.Config[string, int]) {
		prefixed(c)
		c.ParseKey = func(text string) (string, error) { return text[1:], nil }
	})
	equal(t, "with ParseKey", fmt.Sprint(len(report.Mismatches), err), "1 <nil>")
}

func TestInvalidationGoesOnInEveryMode(t *testing.T) {
	onBothStores(t, func(t *testing.T, w *world) {
		p := w.start(withLocal)
		for mode, bypass := range map[seawall.Mode]seawall.Bypass{seawall.ModeShadow: seawall.BypassShadow, seawall.ModeBypass: seawall.BypassSwitchedOff} {
			p.awaitLocal(1, w.write(p, 1))
			check(t, p.SetMode(mode))
			equal(t, "bypass", p.want(1, w.db.write(1)).Bypass, bypass)
			version := w.write(p, 1)
			check(t, p.SetMode(seawall.ModeOn))
			p.want(1, version)
		}
	})
}

func TestShadowModeFillsAndComparesButAnswersFromTheOrigin(t *testing.T) {
	inFakeTime(t, func(t *testing.T, w *world) {
		p := w.start(func(c *config) { c.Mode = seawall.ModeShadow })
		readAll := func(versions ...int64) {
			for i, version := range versions {
				equal(t, "source", p.want(i+1, version).Source, seawall.FromOrigin)
			}
			time.Sleep(time.Second)
		}
		readAll(1, 1, 1)
		equal(t, "entries", w.entries(), 3)
		w.db.write(1) // never invalidated
		w.db.write(2) // invalidated a second later
		readAll(2, 2, 1)
		check(t, p.Invalidate(t.Context(), 2))
		time.Sleep(10 * time.Second)
		stats := p.Stats()
		equal(t, "audited, mismatches, repairs", [3]uint64{stats.Audited, stats.Mismatches, stats.Repairs}, [3]uint64{3, 1, 1})
		check(t, p.SetMode(seawall.ModeOn))
		p.want(1, 2)
		equal(t, "source", p.want(3, 1).Source, seawall.FromStore)
	})
}
