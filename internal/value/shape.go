// Package value encodes a cache's values, and finds what an encoding would change or drop.
package value

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"
)

// A shape is what can be worked out from a type alone.
type shape struct {
	fields []field // of a struct, without its bookkeeping
	// sealed says that it is a struct with content, none of which is exported.
	sealed bool
	// encodesItself says that it has a MarshalJSON or a MarshalText.
	encodesItself bool
	// isTime says that it is time.Time, or is defined as that.
	isTime bool
	// equal, if set, is the Equal or Cmp of a type that encodes itself. Both values must be addressable.
	equal func(a, b reflect.Value) bool
}

type field struct {
	index  int
	name   string
	typ    reflect.Type
	hidden bool // it is unexported, or tagged json:"-"
	tagged bool // it is tagged "-" for some other codec
	inline bool // it is an embedded struct, whose fields count as the outer one's
}

var (
	shapes   sync.Map // reflect.Type to *shape
	timeType = reflect.TypeFor[time.Time]()
)

func shapeOf(t reflect.Type) *shape {
	if known, ok := shapes.Load(t); ok {
		return known.(*shape)
	}
	s := &shape{encodesItself: encodesItself(t), isTime: t.Kind() == reflect.Struct && t.ConvertibleTo(timeType)}
	exported := false
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if isBookkeeping(f) {
				continue
			}
			shown := f.IsExported()
			inline := f.Anonymous && indirect(f.Type).Kind() == reflect.Struct
			if inline && (!shown || !encodesItself(indirect(f.Type)) && f.Tag.Get("json") == "") {
				// Its fields are the outer struct's, exported or not, whatever its own name.
				shown = slices.ContainsFunc(reflect.VisibleFields(indirect(f.Type)), reflect.StructField.IsExported)
			}
			exported = exported || shown
			s.fields = append(s.fields, field{f.Index[0], f.Name, f.Type, !shown || f.Tag.Get("json") == "-", isTaggedOut(f.Tag), inline && shown})
		}
		s.sealed = len(s.fields) > 0 && !exported
	}
	if s.encodesItself && !exported { // otherwise the method may compare only an id
		s.equal = equalMethod(t)
	}
	shapes.Store(t, s)
	return s
}

func encodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Marshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func asTime(v reflect.Value) time.Time {
	t, _ := reflect.TypeAssert[time.Time](v.Convert(timeType))
	return t
}

func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func isTaggedOut(tag reflect.StructTag) bool {
	return slices.ContainsFunc([]string{"json", "msgpack", "cbor", "codec", "bson"}, func(key string) bool { return tag.Get(key) == "-" })
}

// isBookkeeping reports whether a field holds no data of the row's: padding, a lock, a function, or protobuf's state.
func isBookkeeping(f reflect.StructField) bool {
	t := indirect(f.Type)
	switch {
	case f.Name == "_", f.Type.Size() == 0:
		return true
	case t.PkgPath() == "sync":
		return t.Name() != "Map"
	case t.Kind() == reflect.Func, t.Kind() == reflect.Chan:
		return !f.IsExported() || isTaggedOut(f.Tag)
	}
	return strings.HasPrefix(t.PkgPath(), "google.golang.org/protobuf/internal/") ||
		slices.Contains([]string{"sizeCache", "unknownFields", "XXX_sizecache", "XXX_unrecognized"}, f.Name)
}

func equalMethod(t reflect.Type) func(a, b reflect.Value) bool {
	for _, name := range []string{"Equal", "Cmp"} {
		method, ok := reflect.PointerTo(t).MethodByName(name)
		if !ok || method.Type.NumIn() != 2 || method.Type.NumOut() != 1 || indirect(method.Type.In(1)) != t {
			continue
		}
		if kind := method.Type.Out(0).Kind(); kind == reflect.Bool || kind == reflect.Int {
			return func(a, b reflect.Value) bool {
				defer func() { _ = recover() }() // b may be a zero value that the method never expected
				if method.Type.In(1) != t {
					b = b.Addr()
				}
				result := method.Func.Call([]reflect.Value{a.Addr(), b})[0]
				return result.IsZero() == (kind == reflect.Int)
			}
		}
	}
	return nil
}

// of returns the field of an addressable struct, which may be read and set even if it is unexported.
func (f field) of(v reflect.Value) reflect.Value {
	v = v.Field(f.index)
	if v.CanSet() {
		return v
	}
	return reflect.NewAt(f.typ, unsafe.Pointer(v.UnsafeAddr())).Elem()
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

// reaches reports whether match holds for t, or for a type that JSON would meet in encoding it.
func reaches(t reflect.Type, match func(reflect.Type) bool) bool {
	seen := map[reflect.Type]bool{}
	var visit func(reflect.Type) bool
	visit = func(t reflect.Type) bool {
		if seen[t] {
			return false
		}
		seen[t] = true
		switch s := shapeOf(t); {
		case match(t):
			return true
		case t.Kind() == reflect.Struct:
			return slices.ContainsFunc(s.fields, func(f field) bool { return !f.hidden && visit(f.typ) })
		case hasElem(t):
			return visit(t.Elem())
		}
		return false
	}
	return visit(t)
}

func hasElem(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Array || t.Kind() == reflect.Map
}

// HasField reports whether a path, as in a Loss, names a field of t.
func HasField(t reflect.Type, path string) bool {
	for seen := map[reflect.Type]bool{}; hasElem(t) && !seen[t]; t = t.Elem() {
		seen[t] = true
	}
	if t.Kind() != reflect.Struct {
		return t.Kind() == reflect.Interface
	}
	name, rest, deeper := strings.Cut(path, ".")
	f, ok := t.FieldByName(name)
	return ok && (!deeper || HasField(f.Type, rest))
}
