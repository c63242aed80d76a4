package keytext_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/seawall-go/seawall/internal/keytext"
)

type (
	tenant   struct{ Region, name string }
	orderKey struct {
		tenant
		ID     uuid.UUID
		Line   int8
		Gift   bool
		Coupon string
	}
	forgetful struct{ Shop, ID int }
	// union shows one field or the other.
	union struct {
		ByName bool
		ID     int
		Name   string
	}
)

func (f forgetful) MarshalText() ([]byte, error) { return fmt.Append(nil, f.ID), nil }

func (u union) MarshalText() ([]byte, error) {
	if u.ByName {
		return []byte("name " + u.Name), nil
	}
	return fmt.Append(nil, u.ID), nil
}

func TestAStructsTextIsItsFieldsJoined(t *testing.T) {
	for got, want := range map[string]string{
		text(struct{ A, B int }{1, -2}):                             "1:-2",
		text(struct{ Name string }{"a:b"}):                          "a:b",
		text(orderKey{tenant{"eu", `a:b\`}, uuid.Max, 3, true, ""}): `eu:a\:b\\:ffffffff-ffff-ffff-ffff-ffffffffffff:3:true:`,
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// A text that can be read back belongs to one key only.
func TestNoTwoKeysHaveOneText(t *testing.T) {
	part := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte(":\\a\xff")), 0, 4), func(b []byte) string { return string(b) })
	parse, owners := keytext.Parser[orderKey](), map[string]orderKey{}
	rapid.Check(t, func(t *rapid.T) {
		for range 100 {
			key := orderKey{tenant: tenant{part.Draw(t, "region"), part.Draw(t, "name")}, Gift: rapid.Bool().Draw(t, "gift"), Coupon: part.Draw(t, "coupon")}
			if other, taken := owners[text(key)]; taken && other != key {
				t.Fatalf("%q is the text of %+v and of %+v", text(key), key, other)
			}
			owners[text(key)] = key
			if back, err := parse(text(key)); back != key || err != nil {
				t.Fatalf("%+v came back as %+v, %v", key, back, err)
			}
		}
	})
}

func TestATypeWhoseKeysCouldShareATextIsRefused(t *testing.T) {
	type stamped struct {
		time.Time
		shop string
	}
	for want, err := range map[string]error{
		"field CustomerID": keytext.Check[struct {
			uuid.UUID
			CustomerID int
		}](),
		"field shop": keytext.Check[stamped](),
		"field Port": keytext.Check[struct {
			netip.Addr
			Port uint16
		}](),
		"stamped leaves out":     keytext.Check[struct{ When stamped }](),
		"field Shop":             keytext.Check[*forgetful](),
		"field Price of the key": keytext.Check[struct{ Price float64 }](),
		"field ID of the key":    keytext.Check[struct{ ID *uuid.UUID }](),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	for i, err := range []error{
		keytext.Check[uuid.UUID](), keytext.Check[time.Time](), keytext.Check[netip.Prefix](), keytext.Check[netip.AddrPort](),
		keytext.Check[struct{ uuid.UUID }](), keytext.Check[uuid.NullUUID](), keytext.Check[pair](), keytext.Check[union](), keytext.Check[orderKey](),
	} {
		if err != nil {
			t.Errorf("type %d: %v", i, err)
		}
	}
}
