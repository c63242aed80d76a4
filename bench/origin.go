package bench

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall"
)

const (
	cacheName = "product"
	ttl       = time.Hour

	// Ids keep one width, so that more keys do not mean longer keys.
	firstID     = 10_000_000
	firstLarge  = 80_000_000
	firstAbsent = 90_000_000
)

type product struct {
	ID          int64  `json:"id"`
	Version     int64  `json:"version"`
	SKU         string `json:"sku"`
	Name        string `json:"name"`
	Description string `json:"description"`
	PriceCents  int64  `json:"price_cents"`
	InStock     bool   `json:"in_stock"`
}

func productAt(id, version int64) product {
	return product{
		ID: id, Version: version, SKU: "KT-2041-STEEL", Name: "Stovetop kettle, 1.7 l",
		Description: "Brushed steel, with a whistle and a handle that stays cool.",
		PriceCents:  1000 + id%9000, InStock: true,
	}
}

// origin stands for the database. It has every id below firstAbsent.
type origin struct {
	version atomic.Int64
	loads   atomic.Int64
	// stall, if set, runs between reading a row and returning it.
	stall func()
	// padding, if set, lengthens the descriptions of the ids from firstLarge on.
	padding string
}

func (o *origin) load(id int64) (product, error) {
	o.loads.Add(1)
	if id >= firstAbsent {
		return product{}, seawall.ErrNotFound
	}
	p := productAt(id, o.version.Load())
	if id >= firstLarge {
		p.Description += o.padding
	}
	if o.stall != nil {
		o.stall()
	}
	return p, nil
}

// takes makes each load last so long, and returns the most that have run at once.
func (o *origin) takes(d time.Duration) (peak func() int64) {
	var (
		mu            sync.Mutex
		running, most int64
	)
	track := func(change int64) int64 {
		mu.Lock()
		defer mu.Unlock()
		running += change
		most = max(most, running)
		return most
	}
	o.stall = func() { track(1); time.Sleep(d); track(-1) }
	return func() int64 { return track(0) }
}

// checkProduct compares every field with the row's first version.
func checkProduct(id int64, got product, err error) error {
	if err == nil && got != productAt(id, 0) {
		return wrongValue(id, got)
	}
	return err
}

func wrongValue(id int64, got product) error {
	return fmt.Errorf("%w: id %d gave %+v", errWrongValue, id, got)
}

// keyspace gives every contender the Redis keys that Seawall would use.
type keyspace struct {
	prefix string
	ready  []string // the keys from firstID on
}

func newKeyspace(prefix string, keys int) keyspace {
	ready := make([]string, keys)
	for i := range ready {
		ready[i] = keyspace{prefix: prefix}.key(firstID + int64(i))
	}
	return keyspace{prefix, ready}
}

func (k keyspace) key(id int64) string {
	if i := id - firstID; i < int64(len(k.ready)) {
		return k.ready[i]
	}
	return k.prefix + ":" + cacheName + ":" + strconv.FormatInt(id, 10)
}
