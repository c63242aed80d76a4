package keytext_test

import (
	"errors"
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

func refusal[K comparable]() error {
	_, err := keytext.Check[K]()
	return err
}

// currency has no text for a made-up value.
type currency string

func (c currency) MarshalText() ([]byte, error) {
	if len(c) != 3 {
		return nil, errors.New("no currency")
	}
	return []byte(c), nil
}

type owner struct {
	Kind string
	ID   int
}

func (o owner) MarshalText() ([]byte, error) { return fmt.Append(nil, o.Kind == "team", o.ID), nil }

type customerOf struct {
	uuid.UUID
	ID int
}

func (c customerOf) MarshalText() ([]byte, error) { return fmt.Append(nil, c.UUID, "/", c.ID), nil }

func TestAStringThatMayBeComparedWithWordsIsOnlyDoubted(t *testing.T) {
	if doubt, err := keytext.Check[owner](); err != nil || doubt == nil || !strings.Contains(doubt.Error(), "field Kind") {
		t.Errorf("got the doubt %v and the error %v", doubt, err)
	}
}

func TestATypeWhoseKeysCouldShareATextIsRefused(t *testing.T) {
	type stamped struct {
		time.Time
		Shop string
	}
	for want, err := range map[string]error{
		"field CustomerID": refusal[struct {
			uuid.UUID
			CustomerID int
		}](),
		"field Product": refusal[struct {
			currency
			Product int
		}](),
		"field From": refusal[struct {
			uuid.UUID
			From netip.Addr
		}](),
		"stamped leaves out its field Shop": refusal[stamped](),
		"field Port": refusal[struct {
			netip.Addr
			Port uint16
		}](),
		"stamped leaves out":     refusal[struct{ When stamped }](),
		"field Shop":             refusal[*forgetful](),
		"field Price of the key": refusal[struct{ Price float64 }](),
		"field ID of the key":    refusal[struct{ ID *uuid.UUID }](),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	for i, err := range []error{
		refusal[uuid.UUID](), refusal[time.Time](), refusal[netip.Prefix](), refusal[netip.AddrPort](),
		refusal[struct{ uuid.UUID }](), refusal[uuid.NullUUID](), refusal[pair](), refusal[union](), refusal[orderKey](),
		refusal[customerOf](),
	} {
		if err != nil {
			t.Errorf("type %d: %v", i, err)
		}
	}
}
