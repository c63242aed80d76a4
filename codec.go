package seawall

import (
	"reflect"

	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/value"
)

// A Codec turns values into the bytes that a store keeps, and back. It is used concurrently.
type Codec[V any] interface {
	Marshal(value V) ([]byte, error)
	// Unmarshal must not modify data, or keep it after it returns.
	Unmarshal(data []byte) (V, error)
}

func (cfg Config[K, V]) schema() entry.Schema {
	if cfg.Schema != "" {
		return entry.NamedSchema(cfg.Schema)
	}
	return entry.SchemaOf(string(value.NameOf[V](cfg.Codec)), reflect.TypeFor[V]())
}
