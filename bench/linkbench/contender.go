package linkbench

import (
	"context"
	"time"

	"github.com/seawall-go/seawall/internal/base/lists"
)

const (
	instances = 3
	prefix    = "lb"
	// ttl is that of values, absences and local copies. Nothing expires, since a contender rests while the others run.
	ttl = time.Hour
	// localSize is the default size of Seawall's local tier.
	localSize = 10_000
)

// The contenders that the run or its targets name.
const (
	nameNone    = "no-cache"
	namePlain   = "plain"
	nameSeawall = "seawall"
	nameLocal   = "seawall-local"
)

// A contender is a library with one way of using it.
type contender struct {
	name, about string
	open        func(setup) (*cache, error)
	local       bool // it has a local tier, which may be up to 1 s behind another instance's write
	tags        bool // it keeps Seawall's entries with tags
}

var contenders = []contender{
	{name: nameNone, about: "every read is a query", open: openNone},
	{name: namePlain, about: "go-redis and singleflight, at the fastest of the pool sizes tried; one DEL after the commit", open: openPlain},
	{name: "plain-pipelined", about: "as plain, on go-redis's auto-pipelining", open: openPipelined},
	{
		name: "rueidisaside", open: openRueidis, local: true,
		about: "its defaults, whose client-side cache is a local tier and is how a reader waits for another's load; one DEL after the commit",
	},
	{name: nameSeawall, about: "lists and counts depend on a tag; Invalidate after the commit", open: seawallOptions{}.open, tags: true},
	{name: "seawall-outbox", about: "writes go through the outbox, and each instance runs a relay", open: seawallOptions{outbox: true}.open, tags: true},
	{name: nameLocal, about: "as seawall, with a local tier of the default size for each cache", open: seawallOptions{local: true}.open, local: true, tags: true},
	{name: "seawall-strict", about: "as seawall-outbox, with strict caches; writers name lists and counts", open: seawallOptions{outbox: true, strict: true}.open},
}

// setup is what an instance's cache is made from.
type setup struct {
	instance  int
	redisAddr string
	db        *database
	source    source
	redisPool int           // plain's connections
	dbPool    int           // db's
	timeout   time.Duration // Seawall's for Redis; zero is its default
}

// A cache is one instance's use of a contender.
type cache struct {
	node  reader[node]
	list  reader[linkList]
	count reader[linkCount]
	// write commits a write and invalidates what it has changed.
	write func(context.Context, *operation) (change, error)
	// invalidate is the second half of write, and nil if the two can't be parted.
	invalidate func(context.Context, change) error
	// drain waits for what writes have left to do in the background. It may be nil.
	drain func(context.Context) error
	close func()
}

// A reader reports an absent row as sql.ErrNoRows. local says that the answer may have come from a local tier.
type reader[V any] func(ctx context.Context, k key) (_ V, local bool, _ error)

type loader[V any] func(context.Context, key) (V, error)

func (c *cache) read(ctx context.Context, it item) (_ label, local bool, _ error) {
	switch it.family {
	case nodeFamily:
		value, local, err := c.node(ctx, it.key)
		return value.label, local, err
	case listFamily:
		value, local, err := c.list(ctx, it.key)
		return value.label, local, err
	default:
		value, local, err := c.count(ctx, it.key)
		return value.label, local, err
	}
}

// invalidatingAfterCommit gives a cache the write of cache-aside. A write that changed nothing invalidates nothing.
func (c *cache) invalidatingAfterCommit(db *database, invalidate func(context.Context, change) error) *cache {
	c.invalidate = invalidate
	c.write = func(ctx context.Context, op *operation) (change, error) {
		changed, err := op.apply(ctx, db)
		if err == nil && changed.versions != [families]int64{} {
			err = c.invalidate(ctx, changed)
		}
		return changed, err
	}
	return c
}

func (c change) texts() []string { return lists.Map(c.items(), item.text) }

func openNone(s setup) (*cache, error) {
	c := &cache{node: uncached(s.source.node), list: uncached(s.source.list), count: uncached(s.source.count), close: func() {}}
	return c.invalidatingAfterCommit(s.db, func(context.Context, change) error { return nil }), nil
}

func uncached[V any](load loader[V]) reader[V] {
	return func(ctx context.Context, k key) (V, bool, error) {
		value, err := load(ctx, k)
		return value, false, err
	}
}
