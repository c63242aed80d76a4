package value

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

type (
	money    struct{ cents int64 }
	handle   struct{ conn *int }
	redacted string
	// profile keeps Password out of its JSON.
	profile struct{ Name, Password string }
	// seconds is a time that its JSON rounds.
	seconds struct{ nanos int64 }
	base    struct{ ID int }
	node    struct {
		Name   string
		Kids   []*node
		parent *node
	}
)

func (redacted) MarshalJSON() ([]byte, error)  { return []byte(`"***"`), nil }
func (p profile) MarshalJSON() ([]byte, error) { return json.Marshal(struct{ Name string }{p.Name}) }
func (s seconds) MarshalJSON() ([]byte, error) { return json.Marshal(s.nanos / 1e9 * 1e9) }
func (s *seconds) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &s.nanos)
}

type box[T any] struct{ F T }

// A trip is a value's way through the default codec.
type trip struct {
	loaded, cached any
	data           []byte
	loss           Loss
	err            error
}

func through[V any](v V, omitted ...string) (t trip) {
	codec := NewJSON[V]()
	t.loaded = v
	if t.data, t.loss, t.err = Encode[V](codec, v, omitted); t.err == nil {
		t.cached, t.err = codec.Unmarshal(t.data)
	}
	return t
}

func TestWhatJSONWouldChangeIsCarriedWhole(t *testing.T) {
	for name, trip := range map[string]trip{
		"a large integer":           through(box[any]{int64(9007199254740993)}),
		"a large unsigned integer":  through(map[string]any{"n": []any{uint64(math.MaxUint64)}}),
		"a large float":             through(box[any]{float64(1<<63 - 2048)}),
		"text that is not UTF-8":    through(box[string]{"caf\xe9"}),
		"such a map key":            through(map[string]int{"\xff": 1, "\xfe": 2}),
		"a nil raw message":         through(box[json.RawMessage]{}),
		"a raw message with spaces": through(box[json.RawMessage]{json.RawMessage(`{"a": "<b>"}`)}),
		"a sealed struct":           through(box[[]money]{[]money{{1999}}}),
		"a sealed value":            through(money{1999}),
		"a URL's user":              through(box[url.URL]{url.URL{Host: "h", User: url.User("u")}}),
		"a pointer to nil":          through(box[**int]{new(*int)}),
		"infinity":                  through(box[float64]{math.Inf(1)}),
		"bytes in an interface":     through(box[any]{[]byte("b")}),
		"a time in an interface":    through(box[any]{time.Unix(1, 2).UTC()}),
		"strings in an interface":   through(box[any]{map[string][]string{"a": {"b"}}}),
		"a float32 in an interface": through(box[any]{float32(0.1)}),
		"a far year":                through(box[time.Time]{time.Date(12000, 1, 1, 0, 0, 0, 0, time.UTC)}),
		"a number":                  through(box[json.Number]{"1.50"}),
		"a shadowed field": through(struct {
			base
			ID int
		}{base{1}, 2}),
		"types that encode themselves, beside one of these": through(struct {
			Addr netip.Addr
			N    *big.Int
			S    string
		}{netip.IPv6Loopback(), big.NewInt(7), "\xff"}),
	} {
		if trip.err != nil || trip.loss.Changed || trip.loss.Hidden != nil || !reflect.DeepEqual(trip.loaded, trip.cached) {
			t.Errorf("%s: %#v came back as %#v, with %+v, %v", name, trip.loaded, trip.cached, trip.loss, trip.err)
		}
	}
}

func TestWhatCannotBeCarriedIsNamed(t *testing.T) {
	for want, trip := range map[string]trip{
		"F":      through(box[any]{base{1}}),
		"F.F":    through(box[[]box[error]]{[]box[error]{{errors.New("e")}}}),
		"Handle": through(struct{ Handle handle }{handle{new(int)}}),
		"Token":  through(struct{ Token redacted }{"secret"}),
		"At":     through(struct{ At seconds }{seconds{1_500_000_000}}),
		"Func":   through(struct{ Func func() }{func() {}}),
		"":       through[any](base{1}),
	} {
		if !trip.loss.Changed || trip.loss.Path != want || strings.Contains(string(trip.data), "secret") {
			t.Errorf("%#v: got %+v, %v, %q; want a change at %q", trip.loaded, trip.loss, trip.err, trip.data, want)
		}
	}
}

func TestHiddenFieldsStayOutAndAreNamed(t *testing.T) {
	type user struct {
		Name     string
		Password string `json:"-"`
		token    string
	}
	tree := &node{Name: "root"}
	tree.Kids = []*node{{Name: "leaf", parent: tree}}
	for want, trip := range map[string]trip{
		"Password token": through(user{"n", "secret", "secret"}),
		"token":          through(user{"\xff", "secret", "secret"}, "Password"),
		"F.token":        through(box[map[int]*user]{map[int]*user{1: {token: "secret"}, 2: {token: "secret"}}}),
		"F.Password":     through(box[profile]{profile{"n", "secret"}}),
		"Kids.parent":    through(tree),
		"":               through(user{Name: "n"}),
	} {
		if trip.err != nil || trip.loss.Changed || strings.Join(trip.loss.Hidden, " ") != want || strings.Contains(string(trip.data), "secret") {
			t.Errorf("%#v: got %+v, %v, %q; want %q hidden", trip.loaded, trip.loss, trip.err, trip.data, want)
		}
	}
}

func TestHarmlessDifferencesAreStoredAsPlainJSON(t *testing.T) {
	locked := &struct {
		sync.Mutex
		once      sync.Once
		sizeCache int32
		onChange  func()
		N         int
	}{sizeCache: 3, onChange: func() {}, N: 1}
	locked.Lock()
	locked.once.Do(func() {})
	for name, trip := range map[string]trip{
		"bookkeeping":                    through(locked),
		"the time now, in a named zone":  through(box[time.Time]{time.Now().In(time.FixedZone("CET", 3600))}),
		"a time as a map's key":          through(map[time.Time]int{time.Now(): 1}),
		"small integers in an interface": through(box[any]{[]any{1, uint8(2), int64(1 << 53)}}),
		"a large integer":                through(box[any]{math.MaxInt64}),
		"a big number":                   through(box[*big.Rat]{big.NewRat(2, 4)}),
		"an empty slice that is omitted": through(struct {
			S []int `json:",omitempty"`
		}{[]int{}}),
	} {
		want, _ := json.Marshal(trip.loaded)
		if trip.err != nil || trip.loss.Changed || trip.loss.Hidden != nil || !slices.Equal(trip.data, want) {
			t.Errorf("%s: got %q, %+v, %v", name, trip.data, trip.loss, trip.err)
		}
	}
}

func TestTheShortcutForPlainTypesMissesNoChange(t *testing.T) {
	type row struct {
		Name string `json:"name,omitempty"`
		Seen []struct{ At *time.Time }
	}
	type product struct {
		PriceCents int64 `json:"price_cents"`
		SKU        string
		InStock    bool
	}
	if !NewJSON[[]*row]().plain || !NewJSON[product]().plain {
		t.Error("an ordinary row is not taken for plain")
	}
	inAmsterdam := time.Date(1920, 1, 1, 0, 0, 0, 0, time.FixedZone("AMT", 19*60+32))
	for _, loaded := range []row{{Name: "caf\xe9"}, {Name: `\ufffd`}, {Seen: []struct{ At *time.Time }{{}, {&inAmsterdam}}}} {
		data, err := NewJSON[row]().Marshal(loaded)
		if cached, _ := NewJSON[row]().Unmarshal(data); err != nil || !Equal(&loaded, &cached) {
			t.Errorf("%+v came back as %+v, %v", loaded, cached, err)
		}
	}
	type twice struct {
		A int `json:"B"`
		B int
	}
	for i, plain := range []bool{
		NewJSON[twice]().plain, NewJSON[box[*[]int]]().plain, NewJSON[box[any]]().plain, NewJSON[box[money]]().plain,
		NewJSON[box[json.Number]]().plain, NewJSON[box[json.RawMessage]]().plain, NewJSON[profile]().plain,
	} {
		if plain {
			t.Errorf("type %d is taken for plain", i)
		}
	}
}

func TestACycleIsAnError(t *testing.T) {
	loop := &node{}
	loop.Kids = []*node{loop, loop}
	if trip := through(loop); trip.err == nil {
		t.Errorf("got %+v", trip.loss)
	}
}

func TestTheBinaryFormOfAnotherTypeIsRefused(t *testing.T) {
	type renamed struct{ pence int64 }
	data := through(money{1999}).data
	if got, err := NewJSON[renamed]().Unmarshal(data); err == nil {
		t.Errorf("read %v", got.pence)
	}
	for size := range data {
		if got, err := NewJSON[money]().Unmarshal(data[:size]); err == nil {
			t.Errorf("read %v from %d bytes", got, size)
		}
	}
}
