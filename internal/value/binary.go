package value

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
)

// The binary form carries what JSON can't. docs/formats.md has its layout. It leaves out hidden fields, as JSON does.
const (
	binaryMark = 0x01 // which no JSON starts with
	maxDepth   = 1000
)

var errBinary = errors.New("the value's bytes are cut short, or are of another type")

// dynamicTypes are what an interface may hold, alone or in slices and maps. Their order is part of the format.
var dynamicTypes = []reflect.Type{
	reflect.TypeFor[any](), reflect.TypeFor[bool](), reflect.TypeFor[string](),
	reflect.TypeFor[int](), reflect.TypeFor[int8](), reflect.TypeFor[int16](), reflect.TypeFor[int32](), reflect.TypeFor[int64](),
	reflect.TypeFor[uint](), reflect.TypeFor[uint8](), reflect.TypeFor[uint16](), reflect.TypeFor[uint32](), reflect.TypeFor[uint64](),
	reflect.TypeFor[float32](), reflect.TypeFor[float64](),
	timeType, reflect.TypeFor[time.Duration](), reflect.TypeFor[json.Number](), reflect.TypeFor[json.RawMessage](),
}

const (
	dynamicSlice = 0xFD + iota
	dynamicMap
	dynamicNil
)

// Binary is the codec of the binary form.
type Binary[V any] struct{ binaryForm }

// NewBinary returns the codec for V.
func NewBinary[V any]() *Binary[V] { return &Binary[V]{newBinary(reflect.TypeFor[V]())} }

// Marshal implements Codec.
func (c *Binary[V]) Marshal(v V) ([]byte, error) { return c.encode(reflect.ValueOf(&v).Elem()) }

// Unmarshal implements Codec.
func (c *Binary[V]) Unmarshal(data []byte) (v V, err error) {
	err = c.decode(data, reflect.ValueOf(&v).Elem())
	return v, err
}

// SchemaName implements Named.
func (c *Binary[V]) SchemaName() Name { return Name(fmt.Sprintf("binary %x", c.header)) }

// A binaryForm has a digest of its type in its header. It depends on unexported fields, which a schema leaves out.
type binaryForm struct{ header []byte }

func (f binaryForm) encode(v reflect.Value) ([]byte, error) {
	e := encoder{out: append(make([]byte, 0, 256), f.header...)}
	e.value(v)
	return e.out, e.err
}

func (f binaryForm) decode(data []byte, into reflect.Value) error {
	body, ok := bytes.CutPrefix(data, f.header)
	if !ok {
		return errBinary
	}
	d := decoder{in: body, room: len(body) + spareElements}
	if d.value(into); len(d.in) > 0 {
		return errBinary
	}
	return d.err
}

func newBinary(t reflect.Type) binaryForm {
	var layout strings.Builder
	seen := map[reflect.Type]bool{}
	var describe func(reflect.Type)
	describe = func(t reflect.Type) {
		fmt.Fprint(&layout, t.Kind(), ";")
		if s := shapeOf(t); !seen[t] && (!s.encodesItself || t.Kind() != reflect.Struct) {
			seen[t] = true
			for _, f := range s.carried() {
				fmt.Fprint(&layout, f.name, " ")
				describe(f.typ)
			}
			if hasElem(t) {
				describe(t.Elem())
			}
		}
	}
	describe(t)
	sum := sha256.Sum256([]byte(layout.String()))
	return binaryForm{[]byte{binaryMark, sum[0], sum[1], sum[2], sum[3]}}
}

func (s *shape) carried() []field {
	if s.sealed || !slices.ContainsFunc(s.fields, func(f field) bool { return f.hidden }) {
		return s.fields
	}
	return slices.DeleteFunc(slices.Clone(s.fields), func(f field) bool { return f.hidden })
}

// isPlainTime is false for a time with a form of its own, which may keep part of it back.
func (s *shape) isPlainTime(t reflect.Type) bool {
	return t == timeType || s.isTime && !s.encodesItself
}

// An encoder writes what it can. What it can't becomes a zero value, which the comparison then finds.
type encoder struct {
	out    []byte
	depth  int
	sealed bool // it is among a sealed struct's fields
	err    error
}

func (e *encoder) uint(n uint64) { e.out = binary.AppendUvarint(e.out, n) }

func (e *encoder) bytes(b []byte) {
	e.uint(uint64(len(b)))
	e.out = append(e.out, b...)
}

// present writes a flag, and returns it.
func (e *encoder) present(set bool) bool {
	if set {
		e.uint(1)
	} else {
		e.uint(0)
	}
	return set
}

func (e *encoder) value(v reflect.Value) {
	if e.depth++; e.depth > maxDepth {
		e.err = errors.New("it is nested too deeply, or has a cycle")
	}
	defer func() { e.depth-- }()
	if e.err != nil {
		return
	}
	switch s := shapeOf(v.Type()); {
	case s.isPlainTime(v.Type()):
		t := asTime(v)
		_, offset := t.Zone()
		e.out = binary.AppendVarint(binary.AppendVarint(e.out, t.Unix()), int64(offset))
		e.uint(uint64(t.Nanosecond()))
	case s.encodesItself && e.present(!isOpen(v)):
		data, err := json.Marshal(addressable(v).Addr().Interface())
		e.bytes(data)
		e.err = err
	default:
		e.content(v, s)
	}
}

// isOpen reports whether a value that encodes itself is zero, or raw JSON. Any other may be keeping a secret back.
func isOpen(v reflect.Value) bool {
	if v.Kind() != reflect.Slice || v.Type().Elem().Kind() != reflect.Uint8 {
		return v.IsZero()
	}
	own, _ := json.Marshal(addressable(v).Addr().Interface())
	raw, err := json.Marshal(json.RawMessage(v.Bytes()))
	return v.Len() == 0 || err == nil && bytes.Equal(own, raw)
}

func (e *encoder) content(v reflect.Value, s *shape) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		e.present(v.Bool())
	case v.CanInt():
		e.out = binary.AppendVarint(e.out, v.Int())
	case v.CanUint():
		e.uint(v.Uint())
	case v.CanFloat():
		e.out = binary.BigEndian.AppendUint64(e.out, math.Float64bits(v.Float()))
	case kind == reflect.String:
		e.uint(uint64(v.Len()))
		e.out = append(e.out, v.String()...)
	case kind == reflect.Struct && !s.encodesItself:
		v, outer := addressable(v), e.sealed
		e.sealed = outer || s.sealed
		for _, f := range s.carried() {
			e.value(f.of(v))
		}
		e.sealed = outer
	case kind == reflect.Pointer:
		// A pointer in a sealed struct may be a handle, or be compared by its address, and then a copy is not the same.
		if e.present(!v.IsNil() && (!e.sealed || shapeOf(v.Type().Elem()).encodesItself)) {
			e.value(v.Elem())
		}
	case kind == reflect.Interface:
		e.dynamic(v.Elem())
	case kind == reflect.Array, kind == reflect.Slice && e.present(!v.IsNil()):
		e.elements(v)
	case kind == reflect.Map && e.present(!v.IsNil()):
		e.entries(v)
	}
}

func (e *encoder) elements(v reflect.Value) {
	if v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8 {
		e.bytes(v.Bytes())
		return
	}
	e.uint(uint64(v.Len()))
	for i := range v.Len() {
		e.value(v.Index(i))
	}
}

// entries sorts them, so that equal values have equal bytes.
func (e *encoder) entries(v reflect.Value) {
	out, entries := e.out, make([][]byte, 0, v.Len())
	for key, value := range v.Seq2() {
		e.out = nil
		e.value(key)
		e.value(value)
		entries = append(entries, e.out)
	}
	slices.SortFunc(entries, bytes.Compare)
	e.out = append(binary.AppendUvarint(out, uint64(len(entries))), slices.Concat(entries...)...)
}

func (e *encoder) dynamic(v reflect.Value) {
	var name []byte
	if v.IsValid() {
		name = dynamicName(v.Type())
	}
	if name == nil {
		e.out = append(e.out, dynamicNil)
		return
	}
	e.out = append(e.out, name...)
	e.value(v)
}

// dynamicName returns nil for a type that another process could not make from a name.
func dynamicName(t reflect.Type) []byte {
	if i := slices.Index(dynamicTypes, t); i >= 0 {
		return []byte{byte(i)}
	}
	if t.Name() != "" || t.Kind() != reflect.Slice && t.Kind() != reflect.Map {
		return nil
	}
	elem := dynamicName(t.Elem())
	if t.Kind() == reflect.Slice && elem != nil {
		return append([]byte{dynamicSlice}, elem...)
	}
	if t.Kind() == reflect.Map && elem != nil && dynamicName(t.Key()) != nil {
		return slices.Concat([]byte{dynamicMap}, dynamicName(t.Key()), elem)
	}
	return nil
}
