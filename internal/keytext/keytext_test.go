package keytext_test

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"testing"

	"pgregory.net/rapid"

	"github.com/seawall-go/seawall/internal/keytext"
)

type (
	label  string
	status int
	pair   struct{ a, b int }
	broken struct{}
)

func (label) MarshalText() ([]byte, error)   { return []byte("unused"), nil }
func (status) MarshalText() ([]byte, error)  { return []byte("unused"), nil }
func (p *pair) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%d/%d", p.a, p.b), nil }
func (broken) MarshalText() ([]byte, error)  { return nil, errors.New("no text") }

func text[K comparable](key K) string {
	encode := keytext.Encoder[K]()
	if encode == nil {
		return "no encoding"
	}
	text, err := encode(key)
	if err != nil {
		return "error: " + err.Error()
	}
	return text
}

func TestAKeysTextIsWhatAColumnHolds(t *testing.T) {
	for i, c := range [][2]string{
		{text(""), ""},
		{text(label("A b")), "A b"},
		{text(status(3)), "3"},
		{text(int8(-128)), "-128"},
		{text(int64(math.MinInt64)), "-9223372036854775808"},
		{text(uint64(math.MaxUint64)), "18446744073709551615"},
		{text(netip.IPv6Loopback()), "::1"},
		{text(pair{1, 2}), "1/2"},
		{text(&pair{1, 2}), "1/2"},
		{text[*pair](nil), "error: it is nil"},
		{text[encoding.TextMarshaler](nil), "error: it is nil"},
		{text(broken{}), "error: no text"},
		{text(1.5), "no encoding"},
		{text(true), "no encoding"},
		{text([2]int{}), "no encoding"},
		{text[any](1), "no encoding"},
	} {
		if c[0] != c[1] {
			t.Errorf("key %d: got %q, want %q", i, c[0], c[1])
		}
	}
}

func TestANumberHasOneTextWhateverItsType(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Uint32().Draw(t, "n")
		if want := fmt.Sprint(n); text(n) != want || text(int64(n)) != want || text(uint64(n)) != want {
			t.Fatal("the texts differ")
		}
	})
}

func roundTrip[K comparable](t *rapid.T, key K) {
	if got, err := keytext.Parser[K]()(text(key)); got != key || err != nil {
		t.Fatalf("%v came back as %v, %v", key, got, err)
	}
}

func TestAKeyIsParsedBackFromItsText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		roundTrip(t, rapid.Int8().Draw(t, "int8"))
		roundTrip(t, rapid.Int64().Draw(t, "int64"))
		roundTrip(t, rapid.Uint64().Draw(t, "uint64"))
		roundTrip(t, label(rapid.SliceOf(rapid.Byte()).Draw(t, "label")))
		roundTrip(t, netip.AddrFrom16(rapid.Make[[16]byte]().Draw(t, "address")))
	})
}
