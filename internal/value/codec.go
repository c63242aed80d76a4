package value

import (
	"fmt"
	"reflect"
	"strings"
)

// A Codec is seawall.Codec.
type Codec[V any] interface {
	Marshal(value V) ([]byte, error)
	Unmarshal(data []byte) (V, error)
}

// A Name is a codec's part in the schema of its entries.
type Name string

// Named is a codec whose Go type does not tell its format.
type Named interface{ SchemaName() Name }

// NameOf returns a codec's name.
func NameOf[V any](c Codec[V]) Name {
	if named, ok := c.(Named); ok {
		return named.SchemaName()
	}
	// A generic codec's name would bring in V's name and package.
	name, _, _ := strings.Cut(reflect.TypeOf(c).String(), "[")
	return Name(name)
}

// Encode returns a value's bytes, and what a hit on them would lack. The bytes are the caller's own, and never nil
// without an error.
func Encode[V any](c Codec[V], v V, omitted []string) ([]byte, Loss, error) {
	if json, ok := c.(*JSON[V]); ok {
		return json.encode(reflect.ValueOf(&v).Elem(), omitted)
	}
	data, err := c.Marshal(v)
	if err != nil {
		return nil, Loss{}, err
	}
	data = append([]byte{}, data...) // the codec may reuse its buffer
	cached, err := c.Unmarshal(data)
	if err != nil {
		return nil, Loss{}, fmt.Errorf("the codec can't read what it wrote: %w", err)
	}
	return data, Compare(&v, &cached, omitted), nil
}

// where names a path of a Loss for a message.
func where[V any](path string) string {
	if path == "" {
		return fmt.Sprintf("the %v", reflect.TypeFor[V]())
	}
	return fmt.Sprintf("field %s of %v", path, reflect.TypeFor[V]())
}

// ChangedError says that a codec changes a path, and what to do.
func ChangedError[V any](path string) error {
	advice := "give it a concrete type (no struct in an interface, no pointer among unexported fields), or MarshalJSON and " +
		"UnmarshalJSON methods that lose nothing, or set Config.Codec"
	if path != "" {
		advice += "; or name it in Config.OmittedFields if nobody reads it from a hit"
	}
	return fmt.Errorf("the codec would change %s: %s", where[V](path), advice)
}

// HiddenError says that a path holds data that hits lack, and what to do.
func HiddenError[V any](path string) error {
	return fmt.Errorf("%s holds data but is hidden from the codec, so hits lack it: export it, remove its \"-\" tag, or give a name to "+
		"any embedded field whose MarshalJSON stands for the whole struct; or name %q in Config.OmittedFields if that is meant", where[V](path), path)
}
