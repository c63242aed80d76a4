package value

import (
	"bytes"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// cycleDepth is how deep a comparison goes before it starts to look out for cycles.
const cycleDepth = 64

// maxExactFloat is where a float64 starts to skip integers, and to be printed with other digits than theirs.
const maxExactFloat = 1 << 53

// A Loss is how a value differs after a round trip through a codec. A path is the names of fields, joined by dots,
// without indexes, map keys or embedded structs. It holds no data, and so is safe to log.
type Loss struct {
	Changed bool   // something that the codec claims to carry
	Path    string // where; empty for the value itself
	// Hidden has the paths of fields that held data, and that the type keeps from the codec.
	Hidden []string
}

// Compare finds what cached lacks of loaded, outside the omitted paths. Equal instants and equal numbers are
// equal, and so are an empty slice or map and a nil one.
func Compare[V any](loaded, cached *V, omitted []string) Loss {
	return (&comparison{omitted: omitted, anyTag: true}).run(reflect.ValueOf(loaded).Elem(), reflect.ValueOf(cached).Elem())
}

// Equal is Compare for two values that have both been through a codec, in which every difference counts.
func Equal[V any](a, b *V) bool {
	return (&comparison{strict: true}).same(reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem())
}

func (c *comparison) run(loaded, cached reflect.Value) Loss {
	if !c.same(loaded, cached) {
		c.Changed, c.Path = true, strings.Join(c.path, ".")
	}
	return c.Loss
}

type comparison struct {
	Loss
	omitted []string
	anyTag  bool // the codec may be one that heeds another tag than JSON's
	strict  bool // no field counts as hidden
	// inHidden compares all the hidden fields, so that what they share, such as a parent, is walked once.
	inHidden *comparison

	path    []string
	depth   int
	visited map[[2]unsafe.Pointer]bool
}

func (c *comparison) same(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Struct:
		return c.sameStruct(addressable(a), addressable(b))
	case reflect.Pointer:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return c.follow(a, b, func() bool { return c.same(a.Elem(), b.Elem()) })
	case reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		if a, b = a.Elem(), b.Elem(); a.Type() != b.Type() {
			x, y := exactNumber(a), exactNumber(b)
			return x != nil && y != nil && x.Cmp(y) == 0 && (a.CanFloat() == b.CanFloat() || new(big.Float).Abs(x).Cmp(big.NewFloat(maxExactFloat)) < 0)
		}
		return c.same(a, b)
	case reflect.Slice:
		if a.Type().Elem().Kind() == reflect.Uint8 {
			if bytes.Equal(a.Bytes(), b.Bytes()) {
				return true
			}
			equal := shapeOf(a.Type()).equal // as net.IP has, for its two lengths
			return equal != nil && equal(addressable(a), addressable(b))
		}
		return a.Len() == b.Len() && c.follow(a, b, func() bool { return c.sameElements(a, b) })
	case reflect.Array:
		return c.sameElements(a, b)
	case reflect.Map:
		return a.Len() == b.Len() && c.follow(a, b, func() bool { return c.sameEntries(a, b) })
	case reflect.Float32, reflect.Float64:
		return a.Float() == b.Float() || math.IsNaN(a.Float()) && math.IsNaN(b.Float())
	case reflect.Func:
		return a.IsNil() && b.IsNil()
	default:
		return a.Equal(b)
	}
}

// follow compares what two references lead to, unless it has been here before.
func (c *comparison) follow(a, b reflect.Value, same func() bool) bool {
	pair := [2]unsafe.Pointer{a.UnsafePointer(), b.UnsafePointer()}
	if pair[0] == pair[1] || c.visited[pair] {
		return true
	}
	if c.depth++; c.visited == nil && (c.strict || c.depth == cycleDepth) {
		c.visited = map[[2]unsafe.Pointer]bool{}
	}
	defer func() { c.depth-- }()
	if c.visited != nil && a.Kind() != reflect.Slice { // a slice shares its address with its first element
		c.visited[pair] = true
	}
	return same()
}

func (c *comparison) sameElements(a, b reflect.Value) bool {
	for i := range a.Len() {
		if !c.same(a.Index(i), b.Index(i)) {
			return false
		}
	}
	return true
}

func (c *comparison) sameEntries(a, b reflect.Value) bool {
	var byInstant map[time.Time]reflect.Value
	if a.Type().Key() == timeType {
		byInstant = map[time.Time]reflect.Value{}
		for key, value := range b.Seq2() {
			byInstant[key.Interface().(time.Time).UTC()] = value
		}
	}
	for key, value := range a.Seq2() {
		other := b.MapIndex(key)
		if !other.IsValid() && byInstant != nil {
			other = byInstant[key.Interface().(time.Time).UTC()]
		}
		if !other.IsValid() || !c.same(value, other) {
			return false
		}
	}
	return true
}

func (c *comparison) sameStruct(a, b reflect.Value) bool {
	s := shapeOf(a.Type())
	if s.isTime {
		return asTime(a).Equal(asTime(b))
	} else if s.equal != nil {
		return s.equal(a, b)
	}
	outer := len(c.path)
	for _, f := range s.fields {
		if !f.inline {
			c.path = append(c.path, f.name)
		}
		if !c.sameField(s, f, a, b) {
			if s.sealed {
				c.path = c.path[:outer]
			}
			return false // and the path stays where the difference is
		}
		c.path = c.path[:outer]
	}
	return true
}

func (c *comparison) sameField(s *shape, f field, inA, inB reflect.Value) bool {
	if len(c.omitted) > 0 && slices.Contains(c.omitted, strings.Join(c.path, ".")) {
		return true
	}
	a, b := f.of(inA), f.of(inB)
	// A type that encodes itself hides whatever it leaves out, unless that is everything.
	leftOut := s.encodesItself && b.IsZero() && !inB.IsZero()
	if hidden := f.hidden || f.tagged && c.anyTag; c.strict || !hidden && !leftOut {
		return c.same(a, b)
	}
	if s.sealed && !leftOut {
		return c.sameHidden(a, b)
	}
	path := strings.Join(c.path, ".")
	if f.inline {
		path = strings.TrimPrefix(path+"."+f.name, ".")
	}
	if !a.IsZero() && !slices.Contains(c.Hidden, path) && !slices.Contains(c.omitted, path) && !c.sameHidden(a, b) {
		c.Hidden = append(c.Hidden, path)
	}
	return true
}

func (c *comparison) sameHidden(a, b reflect.Value) bool {
	if c.inHidden == nil {
		c.inHidden = &comparison{strict: true}
	}
	if !c.inHidden.same(a, b) {
		c.inHidden = nil // it has taken what it visited for equal
		return false
	}
	return true
}

func exactNumber(v reflect.Value) *big.Float {
	switch {
	case v.CanInt():
		return new(big.Float).SetInt64(v.Int())
	case v.CanUint():
		return new(big.Float).SetUint64(v.Uint())
	case v.CanFloat() && !math.IsNaN(v.Float()):
		return big.NewFloat(v.Float())
	}
	return nil
}
