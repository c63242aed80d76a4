package codec

import (
	"errors"
	"fmt"

	"github.com/klauspost/compress/s2"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/value"
)

// Compressed returns a codec that compresses inner's bytes, with S2. maxSize is the most bytes before
// compression: a larger value is not cached, and an entry that claims to be larger is not decompressed.
func Compressed[V any](inner seawall.Codec[V], maxSize int) seawall.Codec[V] {
	return compressed[V]{inner, maxSize}
}

type compressed[V any] struct {
	inner   seawall.Codec[V]
	maxSize int
}

func (c compressed[V]) check(size int) error {
	if size > c.maxSize {
		return fmt.Errorf("%w: %d bytes before compression, and the limit is %d", seawall.ErrValueTooLarge, size, c.maxSize)
	}
	return nil
}

func (c compressed[V]) Marshal(v V) ([]byte, error) {
	data, err := c.inner.Marshal(v)
	if err = errors.Join(err, c.check(len(data))); err != nil {
		return nil, err
	}
	return s2.EncodeBetter(nil, data), nil
}

func (c compressed[V]) Unmarshal(data []byte) (v V, err error) {
	size, err := s2.DecodedLen(data)
	if err = errors.Join(err, c.check(size)); err != nil {
		return v, err
	}
	if data, err = s2.Decode(nil, data); err != nil {
		return v, err
	}
	return c.inner.Unmarshal(data)
}

func (c compressed[V]) SchemaName() value.Name { return "s2 " + value.NameOf[V](c.inner) }
