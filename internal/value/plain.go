package value

import (
	"bytes"
	"encoding"
	"encoding/json"
	"reflect"
	"regexp"
	"strings"
)

// Most rows are plain: JSON can change nothing of them but text that isn't UTF-8, and a time whose offset has seconds.
// Looking for those two spares a miss the decoding of its own value.

var plainTag = regexp.MustCompile(`^[\w.]*(,omitempty)?$`)

// isPlain is false in any doubt, and for a type that contains itself.
func isPlain(t reflect.Type, within map[reflect.Type]bool) bool {
	s, zero, pointer := shapeOf(t), reflect.Zero(t), reflect.PointerTo(t)
	switch {
	case indirect(t) == timeType:
		return true
	case within[t], s.encodesItself, t == reflect.TypeFor[json.Number](),
		pointer.Implements(reflect.TypeFor[json.Unmarshaler]()), pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return false
	}
	within[t] = true
	defer delete(within, t)
	switch t.Kind() {
	case reflect.Slice:
		return isPlain(t.Elem(), within)
	case reflect.Pointer: // one to a nil slice or pointer comes back nil itself
		return !hasElem(t.Elem()) && isPlain(t.Elem(), within)
	case reflect.Struct:
		names := map[string]bool{}
		for f := range t.Fields() {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			if name == "" {
				name = f.Name
			}
			name = strings.ToLower(name)
			if !f.IsExported() || f.Anonymous || names[name] || !plainTag.MatchString(f.Tag.Get("json")) || !isPlain(f.Type, within) {
				return false
			}
			names[name] = true
		}
		return true
	}
	return t.Kind() == reflect.Bool || t.Kind() == reflect.String || zero.CanInt() || zero.CanUint() || zero.CanFloat()
}

// survives reports whether JSON has kept all of a plain value.
func (f *jsonForm) survives(v reflect.Value, data []byte) bool {
	return !bytes.Contains(data, []byte(`\ufffd`)) && (!f.hasTime || !hasOddOffset(v))
}

func hasOddOffset(v reflect.Value) bool {
	switch {
	case v.Type() == timeType:
		_, offset := asTime(v).Zone()
		return offset%60 != 0
	case v.Kind() == reflect.Pointer:
		return !v.IsNil() && hasOddOffset(v.Elem())
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if hasOddOffset(v.Field(i)) {
				return true
			}
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			if hasOddOffset(v.Index(i)) {
				return true
			}
		}
	}
	return false
}
