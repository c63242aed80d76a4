package value

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"time"
)

// A decoder reads the binary form. After an error, it reads only zeros.
type decoder struct {
	in    []byte
	room  int // for more elements of slices and maps
	depth int
	err   error
}

const (
	// spareElements is how many elements a value may have beyond its bytes. Only an element without content takes none.
	spareElements = 1 << 16
	// maxTypeDepth bounds the type in an interface, since package reflect never frees one that it has made.
	maxTypeDepth = 32
)

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.in, d.err = nil, err
	}
}

func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.in)) {
		d.fail(errBinary)
		return nil
	}
	taken := d.in[:n]
	d.in = d.in[n:]
	return taken
}

func (d *decoder) uint() uint64 {
	n, size := binary.Uvarint(d.in)
	if size <= 0 {
		d.fail(errBinary)
		return 0
	}
	d.in = d.in[size:]
	return n
}

func (d *decoder) int() int64 {
	n := d.uint()
	return int64(n>>1) ^ -int64(n&1)
}

func (d *decoder) present() bool { return d.uint() == 1 }

// count reads the length of an array, a slice or a map.
func (d *decoder) count() int {
	n := d.uint()
	if n > uint64(len(d.in))+spareElements {
		d.fail(errBinary)
		return 0
	}
	return int(n)
}

// reserve returns n if there is room for that many more elements. It bounds what damaged lengths can allocate together.
func (d *decoder) reserve(n int) int {
	if d.room -= n; d.room < 0 {
		d.fail(errBinary)
		return 0
	}
	return n
}

func (d *decoder) value(v reflect.Value) {
	d.depth++
	switch s := shapeOf(v.Type()); {
	case d.depth > maxDepth:
		d.fail(errBinary)
	case s.isPlainTime(v.Type()):
		seconds, offset, zone := d.int(), d.int(), time.UTC
		if offset != 0 {
			zone = time.FixedZone("", int(offset))
		}
		v.Set(reflect.ValueOf(time.Unix(seconds, int64(d.uint())).In(zone)).Convert(v.Type()))
	case s.encodesItself && d.present():
		if err := json.Unmarshal(d.take(d.uint()), v.Addr().Interface()); err != nil {
			v.SetZero() // so that the comparison at the fill names the field
		}
	default:
		d.content(v, s)
	}
	d.depth--
}

func (d *decoder) content(v reflect.Value, s *shape) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(d.present())
	case v.CanInt():
		v.SetInt(d.int())
	case v.CanUint():
		v.SetUint(d.uint())
	case v.CanFloat():
		if bits := d.take(8); bits != nil {
			v.SetFloat(math.Float64frombits(binary.BigEndian.Uint64(bits)))
		}
	case kind == reflect.String:
		v.SetString(string(d.take(d.uint())))
	case kind == reflect.Struct && !s.encodesItself:
		for _, f := range s.carried() {
			d.value(f.of(v))
		}
	case kind == reflect.Pointer && d.present():
		v.Set(reflect.New(v.Type().Elem()))
		d.value(v.Elem())
	case kind == reflect.Interface:
		if t := d.dynamicType(0); t != nil {
			v.Set(d.new(t))
		}
	case kind == reflect.Array, kind == reflect.Slice && d.present():
		d.elements(v)
	case kind == reflect.Map && d.present():
		d.entries(v)
	}
}

func (d *decoder) entries(v reflect.Value) {
	n := d.reserve(d.count())
	v.Set(reflect.MakeMapWithSize(v.Type(), min(n, len(d.in))))
	for range n {
		key, elem := d.new(v.Type().Key()), d.new(v.Type().Elem())
		if d.err != nil || !key.Comparable() {
			d.fail(errBinary)
			return
		}
		v.SetMapIndex(key, elem)
	}
}

func (d *decoder) new(t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	d.value(v)
	return v
}

func (d *decoder) elements(v reflect.Value) {
	n := d.count()
	if v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8 {
		v.SetBytes(slices.Clone(d.take(uint64(n))))
		return
	}
	if v.Kind() == reflect.Slice {
		if v.Type().Elem().Size() > 0 {
			n = d.reserve(n)
		}
		v.Set(reflect.MakeSlice(v.Type(), n, n))
	}
	for i := 0; i < min(n, v.Len()) && d.err == nil; i++ {
		d.value(v.Index(i))
	}
}

func (d *decoder) dynamicType(depth int) reflect.Type {
	name := d.take(1)
	switch {
	case name == nil || name[0] == dynamicNil:
		return nil
	case int(name[0]) < len(dynamicTypes):
		return dynamicTypes[name[0]]
	case depth == maxTypeDepth:
	case name[0] == dynamicSlice:
		if elem := d.dynamicType(depth + 1); elem != nil {
			return reflect.SliceOf(elem)
		}
	case name[0] == dynamicMap:
		if key, elem := d.dynamicType(depth+1), d.dynamicType(depth+1); key != nil && elem != nil && key.Comparable() {
			return reflect.MapOf(key, elem)
		}
	}
	d.fail(errBinary)
	return nil
}
