package value

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	json2 "github.com/go-json-experiment/json"
)

const seeds = 3000

// A maker makes up types, and values of them.
type maker struct {
	*rand.Rand
	tame bool // it makes only what encoding/json carries
}

func pick[T any](m maker, from ...T) T { return from[m.IntN(len(from))] }

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v).Elem())
	}
	return types
}

var (
	tameTypes = typesOf(new(bool), new(string), new(int), new(int8), new(uint16), new(int64), new(uint64), new(float32), new(float64),
		new([]byte), new(any), new(time.Time), new(time.Duration), new(netip.Addr), new(json.Number), new(json.RawMessage), new(*big.Int), new(base))
	wildTypes = slices.Concat(tameTypes, typesOf(new(money), new(handle), new(redacted), new(profile), new(seconds), new(error)))
)

func (m maker) typ(depth int) reflect.Type {
	switch n := m.IntN(8); {
	case depth == 0 || n == 0:
		if m.tame {
			return pick(m, tameTypes...)
		}
		return pick(m, wildTypes...)
	case n == 1:
		return reflect.PointerTo(m.typ(depth - 1))
	case n == 2:
		return reflect.SliceOf(m.typ(depth - 1))
	case n == 3:
		return reflect.ArrayOf(2, m.typ(depth-1))
	case n == 4:
		return reflect.MapOf(pick(m, typesOf(new(string), new(int), new(netip.Addr))...), m.typ(depth-1))
	}
	fields := make([]reflect.StructField, 1+m.IntN(4))
	for i := range fields {
		tag := pick(m, "", "", "", `json:",omitempty"`, `json:",omitzero"`, `json:",string"`, `json:"-"`, `json:"name"`, `json:"f0"`)
		fields[i] = reflect.StructField{Name: fmt.Sprint("F", i), Type: m.typ(m.IntN(depth)), Tag: reflect.StructTag(tag)}
	}
	return reflect.StructOf(fields)
}

func (m maker) text() string {
	if !m.tame && m.IntN(4) == 0 {
		return pick(m, "caf\xe9", "\xed\xa0\x80")
	}
	return pick(m, "", "a", "<b>&\u2028", "\x00\"\\", "日本\U0001F30A", "\ufffd", "null", "12")
}

func (m maker) integer() int64 { return pick(m, 0, 1, -1, 1<<53+1, math.MinInt64, m.Int64()) }

func (m maker) special(t reflect.Type) any {
	switch t {
	case timeType:
		return time.Unix(m.Int64N(4e9), m.Int64N(1e9)).In(pick(m, time.UTC, time.FixedZone("X", 3600), time.FixedZone("LMT", 3217)))
	case reflect.TypeFor[netip.Addr]():
		return pick(m, netip.Addr{}, netip.IPv6Loopback(), netip.MustParseAddr("127.0.0.1"))
	case reflect.TypeFor[json.Number]():
		return pick[json.Number](m, "0", "1.50", "12345678901234567890123")
	case reflect.TypeFor[json.RawMessage]():
		return pick(m, nil, json.RawMessage(`{"a": 1}`), json.RawMessage(`[1]`))
	case reflect.TypeFor[*big.Int]():
		return pick(m, nil, big.NewInt(m.Int64()))
	case reflect.TypeFor[money]():
		return money{m.integer()}
	case reflect.TypeFor[seconds]():
		return seconds{pick[int64](m, 0, 2e9, 2e9+1)}
	case reflect.TypeFor[handle]():
		return handle{pick(m, nil, new(1))}
	case reflect.TypeFor[error]():
		return pick(m, nil, errBinary)
	case reflect.TypeFor[any]():
		if m.tame {
			return pick[any](m, nil, true, m.text(), m.NormFloat64(), 1e21, 7, []any{1.5, nil}, map[string]any{"a": map[string]any{}})
		}
		v := reflect.New(m.typ(1)).Elem()
		m.fill(v)
		return pick(m, nil, any(m.integer()), v.Interface())
	}
	return t
}

func (m maker) fill(v reflect.Value) {
	t := v.Type()
	if special := m.special(t); special != any(t) {
		if special != nil {
			v.Set(reflect.ValueOf(special))
		}
		return
	}
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(m.IntN(2) == 0)
	case kind == reflect.String:
		v.SetString(m.text())
	case v.CanInt():
		v.SetInt(m.integer())
	case v.CanUint():
		v.SetUint(uint64(m.integer()))
	case v.CanFloat() && m.tame:
		v.SetFloat(pick(m, 0, 0.1, 1e-30, m.NormFloat64()*1e20))
	case v.CanFloat():
		v.SetFloat(pick(m, 0, 0.1, math.NaN(), math.Inf(-1), m.NormFloat64()*1e20))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			m.fill(v.Field(i))
		}
	case kind == reflect.Array:
		m.fill(v.Index(0))
	case m.IntN(5) == 0: // nil
	case kind == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		m.fill(v.Elem())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(t, 0, 0))
		for range m.IntN(3) {
			v.Set(reflect.Append(v, m.value(t.Elem())))
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range m.IntN(3) {
			v.SetMapIndex(m.value(t.Key()), m.value(t.Elem()))
		}
	}
}

func (m maker) value(t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	m.fill(v)
	return v
}

// leaves lists a value's data by the paths of its fields. It shares no code with Compare, which it judges.
func leaves(v reflect.Value, path, place string, into map[string][]string) {
	add := func(data any) { into[path] = append(into[path], fmt.Sprintf("%s=%#v", place, data)) }
	switch kind := v.Kind(); {
	case kind == reflect.Pointer && !v.IsNil():
		add("pointer")
		leaves(v.Elem(), path, place+"*", into)
	case kind == reflect.Interface && !v.IsNil():
		if held := v.Elem(); !held.CanInt() && !held.CanUint() && !held.CanFloat() {
			add(held.Type().String())
		}
		leaves(v.Elem(), path, place, into)
	case kind == reflect.Pointer, kind == reflect.Interface:
	case v.Type() == timeType:
		add(v.Interface().(time.Time).UnixNano())
	case kind == reflect.Struct && v.NumField() > 0 && !v.Type().Field(0).IsExported():
		add(fmt.Sprint(v))
	case kind == reflect.Struct:
		for field, inner := range v.Fields() {
			leaves(inner, strings.TrimPrefix(path+"."+field.Name, "."), place, into)
		}
	case kind == reflect.Slice, kind == reflect.Array, kind == reflect.Map:
		for key, inner := range v.Seq2() {
			at := fmt.Sprintf("%s[%q]", place, fmt.Sprint(key))
			into[path] = append(into[path], at)
			leaves(inner, path, at, into)
		}
	case v.CanFloat() && v.Float() == math.Trunc(v.Float()):
		add(fmt.Sprintf("%.0f", v.Float()+0))
	case v.CanFloat():
		add(v.Float())
	default:
		add(fmt.Sprint(v))
	}
	slices.Sort(into[path])
}

func TestEveryHitEqualsItsMissOrAFieldIsNamed(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(seeds) {
		m := maker{Rand: rand.New(rand.NewPCG(seed, 1))}
		loaded := m.value(m.typ(3))
		codec := newJSON(loaded.Type())
		data, loss, err := codec.encode(loaded, nil)
		if err != nil {
			t.Fatalf("seed %d: %#v: %v", seed, loaded, err)
		}
		if loss.Changed {
			outcomes["not cached"]++
			continue
		}
		outcomes[map[bool]string{true: "binary", false: "JSON"}[data[0] == binaryMark]]++
		cached := reflect.New(loaded.Type()).Elem()
		if err := codec.decode(data, cached.Addr().Interface()); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		miss, hit := map[string][]string{}, map[string][]string{}
		leaves(loaded, "", "", miss)
		leaves(cached, "", "", hit)
		for _, side := range []map[string][]string{miss, hit} {
			for path := range side {
				named := slices.ContainsFunc(loss.Hidden, func(hidden string) bool { return strings.HasPrefix(path+".", hidden+".") })
				if !named && !slices.Equal(miss[path], hit[path]) {
					t.Fatalf("seed %d: %v: field %q was %v and is %v; hidden: %v", seed, loaded.Type(), path, miss[path], hit[path], loss.Hidden)
				}
			}
		}
	}
	if t.Log(outcomes); outcomes["JSON"] < seeds/4 || outcomes["binary"] < seeds/10 || outcomes["not cached"] > seeds/3 {
		t.Error("the values did not take every way, or too few were cached")
	}
}

func TestTheFastDecoderAgreesWithEncodingJSON(t *testing.T) {
	fast := 0
	for seed := range uint64(seeds) {
		m := maker{rand.New(rand.NewPCG(seed, 2)), true}
		v := m.value(m.typ(3))
		data, err := json.Marshal(v.Addr().Interface())
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		codec := newJSON(v.Type())
		want, got := reflect.New(v.Type()).Interface(), reflect.New(v.Type()).Interface()
		wantErr, gotErr := json.Unmarshal(data, want), codec.decode(data, got)
		if wantErr == nil && (gotErr != nil || !reflect.DeepEqual(got, want)) {
			t.Fatalf("seed %d: %s as %v: got %#v, %v; want %#v", seed, data, v.Type(), got, gotErr, want)
		}
		if json2.Unmarshal(data, reflect.New(v.Type()).Interface(), codec.options) == nil {
			fast++
		}
	}
	if t.Logf("%d of %d took the fast decoder", fast, seeds); fast < seeds*3/4 {
		t.Error("too few, though some of the tags are ones that only encoding/json lets pass")
	}
}
