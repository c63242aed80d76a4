// Package codec has values for seawall.Config.Codec. Whichever is used, a cache checks at each load that the
// value comes back from it unchanged.
package codec

import (
	"fmt"
	"reflect"
	"runtime"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/value"
)

// JSON returns the default codec, to pass to Compressed. It writes what encoding/json does, except for a value
// that JSON would change, which it writes as Binary does.
func JSON[V any]() seawall.Codec[V] { return value.NewJSON[V]() }

// Binary returns a codec that is faster and smaller than JSON, but that only Seawall can read. It carries the same fields.
func Binary[V any]() seawall.Codec[V] { return value.NewBinary[V]() }

// Raw returns a codec that stores a string or bytes as they are.
func Raw[V ~string | ~[]byte]() seawall.Codec[V] { return raw[V]{} }

type raw[V ~string | ~[]byte] struct{}

func (raw[V]) Marshal(v V) ([]byte, error) { return []byte(v), nil }

// Unmarshal copies the bytes, through a string.
func (raw[V]) Unmarshal(data []byte) (V, error) { return V(string(data)), nil }

// Funcs returns a codec from a library's pair of functions:
//
//	codec.Funcs[*pb.User](proto.Marshal, proto.Unmarshal)
//	codec.Funcs[User](msgpack.Marshal, msgpack.Unmarshal)
//
// They are given a V if that is a pointer, and otherwise a *V. Funcs panics if that is no M. unmarshal must
// not keep or modify its bytes.
func Funcs[V, M any](marshal func(M) ([]byte, error), unmarshal func([]byte, M) error) seawall.Codec[V] {
	c := funcs[V, M]{marshal, unmarshal, reflect.TypeFor[V]().Kind() == reflect.Pointer}
	if _, ok := c.argument(new(V)); !ok {
		panic(fmt.Sprintf("codec: the functions take a %v, and the values are of type %v", reflect.TypeFor[M](), reflect.TypeFor[V]()))
	}
	return c
}

type funcs[V, M any] struct {
	marshal   func(M) ([]byte, error)
	unmarshal func([]byte, M) error
	isPointer bool
}

func (c funcs[V, M]) argument(v *V) (m M, ok bool) {
	if c.isPointer {
		m, ok = any(*v).(M)
	} else {
		m, ok = any(v).(M)
	}
	return m, ok
}

func (c funcs[V, M]) Marshal(v V) ([]byte, error) {
	m, _ := c.argument(&v)
	return c.marshal(m)
}

func (c funcs[V, M]) Unmarshal(data []byte) (v V, err error) {
	if c.isPointer {
		reflect.ValueOf(&v).Elem().Set(reflect.New(reflect.TypeFor[V]().Elem()))
	}
	m, _ := c.argument(&v)
	err = c.unmarshal(data, m)
	return v, err
}

func (c funcs[V, M]) SchemaName() value.Name {
	return value.Name(runtime.FuncForPC(reflect.ValueOf(c.marshal).Pointer()).Name())
}
