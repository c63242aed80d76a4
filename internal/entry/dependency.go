package entry

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"time"
)

// MaxDependencies is the most that one entry has.
const MaxDependencies = 1000

// A Ref names an entry: a cache's row, or a tag.
type Ref struct{ Cache, Key string }

// A Witness stands in an entry until that is invalidated, and no other ever equals it. It is the time of its
// making, in 6 bytes of microseconds, and 2 random bytes. The zero Witness is none.
type Witness [8]byte

// Age returns how long the witness has stood, given its store's clock in microseconds.
func (w Witness) Age(micros int64) time.Duration {
	age := (micros - int64(readUint(w[:6]))) << 16 >> 16 // the difference of 48 bits, with its sign
	return time.Duration(max(age, 0)) * time.Microsecond
}

// NewWitness returns a witness that is made at the given time.
func NewWitness(micros uint64, random uint16) Witness {
	return Witness(binary.BigEndian.AppendUint64(nil, micros<<16|uint64(random)))
}

// A Dependency is a Ref that an entry follows. The entry counts only while the Ref has this witness.
type Dependency struct {
	Ref
	Source  string // whose watermark covers the Ref
	Witness Witness
}

func compareRefs(a, b Dependency) int {
	if a.Cache != b.Cache {
		return strings.Compare(a.Cache, b.Cache)
	}
	return strings.Compare(a.Key, b.Key)
}

// Sorted puts dependencies in the order that an entry has them, and removes the repeated ones.
func Sorted(list []Dependency) []Dependency {
	if len(list) > 1 {
		slices.SortFunc(list, func(a, b Dependency) int {
			if order := compareRefs(a, b); order != 0 {
				return order
			}
			return cmp.Or(strings.Compare(a.Source, b.Source), slices.Compare(a.Witness[:], b.Witness[:]))
		})
	}
	return slices.Compact(list)
}

// Find returns the first dependency on a Ref in a sorted list.
func Find(sorted []Dependency, ref Ref) (Dependency, bool) {
	if i, ok := slices.BinarySearchFunc(sorted, Dependency{Ref: ref}, compareRefs); ok {
		return sorted[i], true
	}
	return Dependency{}, false
}

// Covers reports whether a sorted list has every Ref of another.
func Covers(list, wanted []Dependency) bool {
	for _, d := range list {
		for len(wanted) > 0 && wanted[0].Ref == d.Ref {
			wanted = wanted[1:]
		}
	}
	return len(wanted) == 0
}

// appendDependencies writes a name only where it differs from the one before.
func appendDependencies(b []byte, list []Dependency) []byte {
	text := func(b []byte, s string) []byte { return append(binary.AppendUvarint(b, uint64(len(s))), s...) }
	b = binary.AppendUvarint(b, uint64(len(list)))
	var last Dependency
	for _, d := range list {
		if d.Cache == last.Cache && d.Source == last.Source {
			b = text(b, "")
		} else {
			b = text(text(b, d.Cache), d.Source)
		}
		b, last = append(text(b, d.Key), d.Witness[:]...), d
	}
	return b
}

// Packed is a list of dependencies as an entry stores it.
type Packed string

// Unpack returns nil for bytes that appendDependencies did not write. Every name and key is a part of p.
func (p Packed) Unpack() []Dependency {
	b := string(p)
	at, ok := 0, true
	size := func() int {
		n, length := binary.Uvarint([]byte(b[at:min(at+binary.MaxVarintLen32, len(b))]))
		if ok = ok && length > 0 && n <= uint64(len(b)-at-length); !ok {
			return 0
		}
		at += length
		return int(n)
	}
	text := func() string {
		n := size()
		at += n
		return b[at-n : at]
	}
	const shortest = 2 + len(Witness{}) // with an empty name and key
	count := size()
	if !ok || count > len(b)/shortest {
		return nil
	}
	list := make([]Dependency, count)
	var d Dependency
	for i := range list {
		if name := text(); name != "" {
			d.Cache, d.Source = name, text()
		}
		d.Key = text()
		if !ok || d.Cache == "" || len(b)-at < len(d.Witness) {
			return nil
		}
		at += copy(d.Witness[:], b[at:])
		list[i] = d
	}
	return list
}
