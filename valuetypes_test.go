package seawall_test

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"math/big"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/codec"
)

// secondRead returns the read after the miss, and what the cache reported.
func secondRead[V any](t *testing.T, v V) (seawall.Result[V], []error) {
	t.Helper()
	c := cacheOf(t, v, seawall.Config[int, V]{LoadTimeout: 3 * time.Second})
	if _, err := c.Get(t.Context(), 1); err != nil {
		t.Fatalf("the miss failed: %.200v", err)
	}
	got, err := c.Lookup(t.Context(), 1)
	check(t, err)
	return got, c.errors
}

func TestLargeIntegerStaysOneEvenIfAFloatCouldHoldIt(t *testing.T) {
	loaded := map[string]any{"id": int64(1541815603606036480)} // a Snowflake id whose sequence is 0
	got, reports := secondRead(t, loaded)
	miss, _ := json.Marshal(loaded)
	hit, _ := json.Marshal(got.Value)
	if !bytes.Equal(miss, hit) {
		t.Errorf("miss %s, hit %s (%T), reports %v", miss, hit, got.Value["id"], reports)
	}
}

type amount struct {
	cents    int64
	currency string
}

func (a amount) Cmp(b amount) int { return int(a.cents - b.cents) }

type entity struct {
	id    int
	email *string
}

func (e entity) Equal(o entity) bool { return e.id == o.id }

func TestLooseEqualMethodHidesNoLoss(t *testing.T) {
	if got, reports := secondRead(t, struct{ Price amount }{amount{0, "EUR"}}); got.Value.Price.currency != "EUR" {
		t.Errorf("hit %+v, reports %v", got.Value, reports)
	}
	if got, reports := secondRead(t, entity{7, new("a@example.com")}); got.Value.email == nil {
		t.Errorf("hit %+v, reports %v", got.Value, reports)
	}
}

type bigMoney struct{ units *big.Int }

func (m bigMoney) Cmp(o bigMoney) int { return m.units.Cmp(o.units) }

func TestCmpThatPanicsOnAZeroValueFailsNoRead(t *testing.T) {
	wantQuietHit(t, struct{ Price bigMoney }{bigMoney{big.NewInt(5)}})
}

func TestAuditSeesAChangeFromZero(t *testing.T) {
	type row struct{ Banned pgtype.Bool }
	current := row{pgtype.Bool{Valid: true}}
	c := open(t, seawall.Config[int, row]{Name: "row", TTL: time.Hour, Load: func(context.Context, int) (row, error) { return current, nil }})
	_, err := c.Get(t.Context(), 1)
	check(t, err)
	current.Banned.Bool = true // a write that nobody invalidated
	report, err := c.Audit(t.Context(), seawall.AuditConfig{Sample: 1, Grace: time.Millisecond})
	check(t, err)
	if len(report.Mismatches) != 1 {
		t.Errorf("the entry says false and the row true, and the audit found %+v", report)
	}
}

type Credentials struct{ passwordHash string }

type pin int

func (pin) MarshalJSON() ([]byte, error) { return []byte("0"), nil }

type keyFile []byte

func (keyFile) MarshalJSON() ([]byte, error) { return []byte("null"), nil }

func wantNoSecret[V any](t *testing.T, v V, secret string) {
	t.Helper()
	data, err := codec.JSON[V]().Marshal(v)
	if got, reports := secondRead(t, v); err == nil && got.Source == seawall.FromStore && bytes.Contains(data, []byte(secret)) {
		t.Errorf("the store has %q; reports %v", data, reports)
	}
}

func TestSecretsStayOutOfTheBinaryForm(t *testing.T) {
	type user struct {
		Credentials
		Name string
	}
	wantNoSecret(t, user{Credentials{"hunter2"}, "ann"}, "hunter2")
	wantNoSecret(t, struct{ Key keyFile }{keyFile(`{"private_key":"hunter2"}`)}, "hunter2")
	if got, reports := secondRead(t, struct{ PIN pin }{4711}); got.Source == seawall.FromStore && got.Value.PIN == 4711 {
		t.Errorf("the store has the redacted PIN; reports %v", reports)
	}
}

type Model struct{ db *sql.DB }

// jsonTime is like GORM's datatypes.Date.
type jsonTime time.Time

func (j jsonTime) MarshalJSON() ([]byte, error)  { return time.Time(j).MarshalJSON() }
func (j *jsonTime) UnmarshalJSON(b []byte) error { return (*time.Time)(j).UnmarshalJSON(b) }

func wantQuietHit[V any](t *testing.T, v V) {
	t.Helper()
	if got, reports := secondRead(t, v); got.Source != seawall.FromStore || len(reports) > 0 {
		t.Errorf("the second read is from the %v; reports %.170v", got.Source, reports)
	}
}

func TestCommonTypesStayCached(t *testing.T) {
	type row struct{ At jsonTime }
	t.Run("time in a named zone", func(t *testing.T) {
		wantQuietHit(t, row{jsonTime(time.Unix(1e9, 0).In(time.FixedZone("CST", 8*3600)))})
	})
	t.Run("time.Now", func(t *testing.T) { wantQuietHit(t, row{jsonTime(time.Now())}) })
	t.Run("local time", func(t *testing.T) { wantQuietHit(t, row{jsonTime(time.Unix(1e9, 0))}) })
	t.Run("IPv4", func(t *testing.T) { wantQuietHit(t, struct{ IP net.IP }{net.IPv4(192, 0, 2, 1).To4()}) })
	t.Run("embedded handle", func(t *testing.T) {
		type order struct {
			Model
			ID int
		}
		if got, reports := secondRead(t, order{Model{new(sql.DB)}, 1}); got.Source != seawall.FromStore {
			t.Errorf("the second read is from the %v; reports %.170v", got.Source, reports)
		}
	})
}

type category struct {
	Name     string
	Children []*category
	parent   *category
}

func (c *category) UnmarshalJSON(data []byte) error {
	type plain category
	err := json.Unmarshal(data, (*plain)(c))
	for _, child := range c.Children {
		child.parent = c
	}
	return err
}

func TestParentPointersAreWalkedOnce(t *testing.T) {
	root := &category{Name: "root"}
	for range 3 {
		root.Children = append(root.Children, &category{Name: "leaf", parent: root})
	}
	wantQuietHit(t, root)
}

func TestTagOfAnotherCodecDropsNoField(t *testing.T) {
	type row struct {
		Total int `json:"total" bson:"-"`
		Raw   json.RawMessage
	}
	if got, reports := secondRead(t, row{Total: 5}); got.Value.Total != 5 {
		t.Errorf("hit %+v, reports %.150v", got.Value, reports)
	}
}

func wantOldEntryRead[V any](t *testing.T, v V) {
	t.Helper()
	old, err := json.Marshal(&v)
	check(t, err)
	got, err := codec.JSON[V]().Unmarshal(old)
	if again, _ := json.Marshal(&got); err != nil || !bytes.Equal(old, again) {
		t.Errorf("%T: the entry %s is read as %s, %v", v, old, again, err)
	}
}

func TestTagsThatEncodingJSONIgnoresAreIgnored(t *testing.T) {
	type meta struct{ Owner string }
	wantOldEntryRead(t, struct {
		Meta meta `json:",inline"`
	}{meta{"ann"}})
	wantOldEntryRead(t, struct {
		Extra map[string]any `json:",inline"`
	}{map[string]any{"a": "b"}})
	wantOldEntryRead(t, struct {
		Meta meta `json:",embed"` //nolint:staticcheck // an option that only the faster library knows
	}{meta{"ann"}})
}

func TestCallersWhoJoinedDoNotShareAValueThatCannotBeCopied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, seawall.Config[int, map[string]any]{Name: "row", TTL: time.Hour, Load: func(context.Context, int) (map[string]any, error) {
			time.Sleep(time.Millisecond)
			return map[string]any{"price": money{5}}, nil
		}})
		rows := make([]map[string]any, 5)
		together(len(rows), func(i int) { rows[i], _ = c.Get(t.Context(), 1) })
		for i, row := range rows {
			equal(t, "fields, after the callers before have added theirs", len(row), 1)
			row["reader"] = i
		}
	})
}
