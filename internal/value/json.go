package value

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	json2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	json1 "github.com/go-json-experiment/json/v1"
)

// JSON is the default codec. It writes what encoding/json does, or the binary form for a value that JSON would change.
type JSON[V any] struct{ jsonForm }

// NewJSON returns the codec for V.
func NewJSON[V any]() *JSON[V] { return &JSON[V]{newJSON(reflect.TypeFor[V]())} }

// Marshal implements Codec.
func (c *JSON[V]) Marshal(v V) ([]byte, error) {
	data, _, err := c.encode(reflect.ValueOf(&v).Elem(), nil)
	return data, err
}

// Unmarshal implements Codec.
func (c *JSON[V]) Unmarshal(data []byte) (v V, err error) {
	err = c.decode(data, &v)
	return v, err
}

// SchemaName implements Named. The first release stored an empty object for a sealed struct, so its entries
// of a type with one must not be read.
func (*JSON[V]) SchemaName() Name {
	if reaches(reflect.TypeFor[V](), func(t reflect.Type) bool { return shapeOf(t).sealed && !shapeOf(t).encodesItself }) {
		return "json with sealed structs"
	}
	return "json"
}

type jsonForm struct {
	options json2.Options // nil if only encoding/json can read the type
	binary  binaryForm

	plain, hasTime bool // see plain.go
}

// encoding/json checks the whole text before it decodes any, which takes a third of the time and only orders its errors.
var likeEncodingJSON = json2.JoinOptions(json1.DefaultOptionsV1(), json1.ReportErrorsWithLegacySemantics(false))

func newJSON(t reflect.Type) jsonForm {
	f := jsonForm{options: likeEncodingJSON, binary: newBinary(t), plain: isPlain(t, map[reflect.Type]bool{})}
	f.hasTime = reaches(t, func(t reflect.Type) bool { return t == timeType })
	if reaches(t, hasNewTagOption) {
		f.options = nil
	} else if reaches(t, func(t reflect.Type) bool { return t.Kind() == reflect.Interface || t == reflect.TypeFor[json.Number]() }) {
		f.options = json2.JoinOptions(f.options, json2.WithUnmarshalers(json2.JoinUnmarshalers(
			json2.UnmarshalFromFunc(decodeLargeInteger),
			json2.UnmarshalFunc(func(data []byte, n *json.Number) error { return json.Unmarshal(data, n) }),
		)))
	}
	return f
}

// hasNewTagOption reports whether a struct has a tag that encoding/json ignores, and the faster library might not.
func hasNewTagOption(t reflect.Type) bool {
	return slices.ContainsFunc(shapeOf(t).fields, func(f field) bool {
		return slices.ContainsFunc(strings.Split(t.Field(f.index).Tag.Get("json"), ",")[1:], func(option string) bool {
			return !slices.Contains([]string{"", "omitempty", "omitzero", "string"}, option)
		})
	})
}

// decodeLargeInteger puts a number in an interface as a float64, unless it is an integer over 2⁵³.
func decodeLargeInteger(d *jsontext.Decoder, into *any) error {
	if d.PeekKind() != '0' {
		return errors.ErrUnsupported
	}
	token, err := d.ReadValue()
	if err != nil {
		return err
	}
	text := string(token)
	f, err := strconv.ParseFloat(text, 64)
	*into = f
	if math.Abs(f) >= maxExactFloat {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			*into = n
		} else if n, err := strconv.ParseUint(text, 10, 64); err == nil {
			*into = n
		}
	}
	return err
}

// encode takes an addressable value, so that a MarshalJSON on its pointer is used, as its UnmarshalJSON will be.
func (f *jsonForm) encode(v reflect.Value, omitted []string) ([]byte, Loss, error) {
	verify := func(data []byte, err error) ([]byte, Loss, error) {
		cached := reflect.New(v.Type())
		if err == nil {
			err = f.decode(data, cached.Interface())
		}
		if err != nil {
			return nil, Loss{}, err
		}
		return data, (&comparison{omitted: omitted}).run(v, cached.Elem()), nil
	}
	data, err := json.Marshal(v.Addr().Interface())
	if err == nil && f.plain && f.survives(v, data) {
		return data, Loss{}, nil
	}
	data, loss, err := verify(data, err)
	if err != nil || loss.Changed {
		if whole, loss, err := verify(f.binary.encode(v)); err == nil {
			return whole, loss, nil
		}
	}
	return data, loss, err
}

func (f *jsonForm) decode(data []byte, into any) error {
	if len(data) > 0 && data[0] == binaryMark {
		return f.binary.decode(data, reflect.ValueOf(into).Elem())
	}
	if f.options != nil && json2.Unmarshal(data, into, f.options) == nil {
		return nil
	}
	// The faster library refuses some types and tags that encoding/json lets pass.
	reflect.ValueOf(into).Elem().SetZero()
	return json.Unmarshal(data, into)
}
