package keytext

import (
	"reflect"
	"slices"
	"strconv"
	"time"
)

// samples is how many values of each field a probe tries. A text may show a field only for some values of the others.
const samples = 4

// ignoredField returns a field of a struct that makes no difference to its MarshalText, or "". Reflection can't
// tell an embedded type's method from the struct's own, so it tries the method on made-up keys. It is not sure of a
// string, which the method may compare with words that no made-up key has.
func ignoredField(t reflect.Type) (name string, sure bool) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || !reflect.PointerTo(t).Implements(marshalerType) || !canMakeUp(t) {
		return "", false
	}
	fields := slices.DeleteFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return f.Name == "_" || f.Type.Size() == 0 })
	if i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return hasTextOf(t, f) }); i >= 0 {
		if len(fields) == 1 {
			return ignoredField(fields[0].Type)
		}
		return slices.Delete(fields, i, i+1)[0].Name, true
	}
	someShows := false
	for _, f := range fields {
		shows, tried := probe(t, f.Index[0])
		someShows = someShows || shows
		if tried && !shows && !sure {
			name, sure = f.Name, f.Type.Kind() != reflect.String
		}
	}
	if !someShows {
		return "", false // it prints one thing for all the keys that it finds invalid
	}
	return name, sure
}

// hasTextOf reports whether a struct's text, or its failure, is always that of an embedded field.
func hasTextOf(t reflect.Type, f reflect.StructField) bool {
	if !f.Anonymous || !f.Type.Implements(marshalerType) && !reflect.PointerTo(f.Type).Implements(marshalerType) {
		return false
	}
	for n := range samples {
		key := reflect.New(t).Elem()
		makeUp(key, n)
		whole, wholeOK := tryMarshal(key)
		if part, ok := tryMarshal(exposed(key.Field(f.Index[0]))); part != whole || ok != wholeOK {
			return false
		}
	}
	return true
}

// probe reports whether changing one field ever changed the text, and whether it could tell.
func probe(t reflect.Type, field int) (shows, tried bool) {
	for base := range samples {
		texts := map[string]bool{}
		keys := map[any]bool{}
		for n := range samples {
			key := reflect.New(t).Elem()
			makeUp(key, base)
			makeUp(exposed(key.Field(field)), n)
			if text, ok := tryMarshal(key); ok && exposed(key.Field(field)).Comparable() {
				texts[text], keys[exposed(key.Field(field)).Interface()] = true, true
			}
		}
		shows, tried = shows || len(texts) > 1, tried || len(keys) > 1
	}
	return shows, tried
}

func tryMarshal(key reflect.Value) (text string, ok bool) {
	defer func() { _ = recover() }() // a made-up key may not be valid
	text, err := marshal(key)
	return text, err == nil
}

// canMakeUp is false for a struct, such as time.Time, whose unexported pointers may have rules of their own.
func canMakeUp(t reflect.Type) bool {
	embeds, private := false, false
	for f := range t.Fields() {
		embeds = embeds || f.Anonymous
		kind := f.Type.Kind()
		private = private || !f.IsExported() && (kind == reflect.Pointer || kind == reflect.UnsafePointer || kind == reflect.Interface ||
			kind == reflect.Struct && !canMakeUp(f.Type))
	}
	return embeds || !private
}

// makeUp sets v to its nth sample. What it can't make up stays zero.
func makeUp(v reflect.Value, n int) {
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Date(2000+n, time.Month(1+n), 1+n, n, n, n, 0, time.UTC)))
	case kind == reflect.Bool:
		v.SetBool(n%2 == 1)
	case v.CanInt():
		v.SetInt(int64(n))
	case v.CanUint():
		v.SetUint(uint64(n))
	case v.CanFloat():
		v.SetFloat(float64(n))
	case kind == reflect.String:
		v.SetString(strconv.Itoa(n))
	case kind == reflect.Interface && v.NumMethod() == 0:
		v.Set(reflect.ValueOf(n))
	case kind == reflect.Array:
		for i := range v.Len() {
			makeUp(v.Index(i), n)
		}
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		if elem := v.Elem(); elem.Kind() != reflect.Struct || elem.Type() == reflect.TypeFor[time.Time]() { // a struct could lead back here
			makeUp(elem, n)
		}
	case kind == reflect.Struct && canMakeUp(v.Type()):
		for i := range v.NumField() {
			makeUp(exposed(v.Field(i)), n)
		}
	}
}
