package keytext

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"unsafe"
)

// A scalar is the text of a type that one column can hold. Its values must be addressable.
type scalar struct {
	format func(reflect.Value) (string, error)
	parse  func(reflect.Value, string) error // nil if the text can't be read back
}

var (
	marshalerType   = reflect.TypeFor[encoding.TextMarshaler]()
	unmarshalerType = reflect.TypeFor[encoding.TextUnmarshaler]()
)

// scalarOf leaves strings and integers their plain form even if they have a MarshalText, because that is what a
// database column holds.
func scalarOf(t reflect.Type) (s scalar, ok bool) {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		s.format = func(v reflect.Value) (string, error) { return v.String(), nil }
		s.parse = func(v reflect.Value, text string) error { v.SetString(text); return nil }
	case zero.CanInt():
		s.format = func(v reflect.Value) (string, error) { return strconv.FormatInt(v.Int(), 10), nil }
		s.parse = func(v reflect.Value, text string) error {
			n, err := strconv.ParseInt(text, 10, t.Bits())
			v.SetInt(n)
			return err
		}
	case zero.CanUint():
		s.format = func(v reflect.Value) (string, error) { return strconv.FormatUint(v.Uint(), 10), nil }
		s.parse = func(v reflect.Value, text string) error {
			n, err := strconv.ParseUint(text, 10, t.Bits())
			v.SetUint(n)
			return err
		}
	case t.Implements(marshalerType) || reflect.PointerTo(t).Implements(marshalerType):
		s.format = marshal
		if reflect.PointerTo(t).Implements(unmarshalerType) {
			s.parse = unmarshal
		}
	}
	return s, s.format != nil
}

func marshal(v reflect.Value) (string, error) {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	} else if v.Kind() != reflect.Pointer {
		v = v.Addr()
	}
	if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return "", errors.New("it is nil")
	}
	text, err := v.Interface().(encoding.TextMarshaler).MarshalText()
	return string(text), err
}

func unmarshal(v reflect.Value, text string) error {
	return v.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text))
}

var boolean = scalar{
	format: func(v reflect.Value) (string, error) { return strconv.FormatBool(v.Bool()), nil },
	parse: func(v reflect.Value, text string) error {
		b, err := strconv.ParseBool(text)
		v.SetBool(b)
		return err
	},
}

// A part is a key, or one of its fields.
type part struct {
	scalar
	index []int // empty for the key itself
	typ   reflect.Type
}

// of returns the part of an addressable key, which may be read and set even if it is unexported.
func (p part) of(key reflect.Value) reflect.Value {
	if len(p.index) == 0 {
		return key
	}
	return exposed(key.FieldByIndex(p.index))
}

func exposed(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

// partsOf flattens a key's type. name is what an error calls it.
func partsOf(t reflect.Type, index []int, name string) (parts []part, err error) {
	s, isScalar := scalarOf(t)
	isField := len(index) > 0
	switch {
	case isField && (t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface):
	case isScalar:
		return []part{{s, index, t}}, nil
	case isField && t.Kind() == reflect.Bool:
		return []part{{boolean, index, t}}, nil
	case t.Kind() == reflect.Struct && t.NumField() > 0:
		for f := range t.Fields() {
			if f.Name == "_" {
				continue
			}
			inner, err := partsOf(f.Type, append(index[:len(index):len(index)], f.Index...), "field "+f.Name+" of "+name)
			if err != nil {
				return nil, err
			}
			parts = append(parts, inner...)
		}
		return parts, nil
	}
	return nil, fmt.Errorf("%s is no string, integer, encoding.TextMarshaler or struct of those", name)
}

func keyParts[K comparable]() ([]part, error) {
	return partsOf(reflect.TypeFor[K](), nil, fmt.Sprint("the key type ", reflect.TypeFor[K]()))
}

// Check returns why K has no standard text, or one that different keys could share. Where that is only likely, it
// returns a doubt instead.
func Check[K comparable]() (doubt, err error) {
	parts, err := keyParts[K]()
	for _, p := range parts {
		switch field, sure := ignoredField(p.typ); {
		case sure:
			return nil, fmt.Errorf("the MarshalText of %v leaves out its field %s, so that different keys would share an entry; "+
				"if that method comes from an embedded field, giving the field a name mends it too", p.typ, field)
		case field != "":
			doubt = fmt.Errorf("the MarshalText of %v seems to leave out its field %s; make sure that it tells all keys apart, "+
				"and set Config.KeyText to say so", p.typ, field)
		}
	}
	return doubt, err
}

// Encoder returns the standard encoding of K, or nil if it has none.
func Encoder[K comparable]() func(K) (string, error) {
	// These don't move the key to the heap.
	switch zero := reflect.Zero(reflect.TypeFor[K]()); {
	case zero.Kind() == reflect.String:
		return func(key K) (string, error) { return reflect.ValueOf(key).String(), nil }
	case zero.CanInt():
		return func(key K) (string, error) { return strconv.FormatInt(reflect.ValueOf(key).Int(), 10), nil }
	case zero.CanUint():
		return func(key K) (string, error) { return strconv.FormatUint(reflect.ValueOf(key).Uint(), 10), nil }
	}
	parts, err := keyParts[K]()
	if err != nil {
		return nil
	}
	return func(key K) (_ string, err error) {
		texts := make([]string, len(parts))
		for i, p := range parts {
			if texts[i], err = p.format(p.of(reflect.ValueOf(&key).Elem())); err != nil {
				return "", err
			}
		}
		return Join(texts), nil
	}
}

// Parser returns the inverse of Encoder, or nil if K has none.
func Parser[K comparable]() func(string) (K, error) {
	parts, err := keyParts[K]()
	if t := reflect.TypeFor[K](); len(parts) != 1 && reflect.PointerTo(t).Implements(unmarshalerType) {
		// It can be read, though only a KeyText can write it.
		parts, err = []part{{scalar: scalar{parse: unmarshal}}}, nil
	}
	for _, p := range parts {
		if p.parse == nil {
			return nil
		}
	}
	if err != nil {
		return nil
	}
	return func(text string) (key K, err error) {
		texts := []string{text}
		if len(parts) > 1 {
			texts = split(text)
		}
		if len(texts) != len(parts) {
			return key, fmt.Errorf("it has %d parts, and the key has %d", len(texts), len(parts))
		}
		for i, p := range parts {
			err = errors.Join(err, p.parse(p.of(reflect.ValueOf(&key).Elem()), texts[i]))
		}
		return key, err
	}
}
