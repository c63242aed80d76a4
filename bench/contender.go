package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/seawall-go/seawall/codec"
)

// A contender is a library with one choice of settings.
type contender struct {
	name   string
	about  string
	traits trait
	open   func(setup) (*instance, error)
}

// A trait says which rows a contender enters.
type trait int

const (
	onRedis  trait = 1 << iota // runs on Redis with no local tier
	inLocal                    // has a local tier
	batches                    // has getMany
	coherent                   // its local tier follows other processes
	distinct                   // behaves unlike the contenders before it, not only faster or slower
	filtered                   // has a filter of the ids that exist
	variant                    // differs from another only in speed, and enters only the rows of Redis hits and misses
)

// setup is what a row asks of an instance.
type setup struct {
	keyspace
	addr       string
	origin     *origin
	keys       int
	goroutines int
	local      bool
	// timeout, if set, bounds each call to Redis, and turns the client's retries off.
	timeout time.Duration
	// pool, if set, is the size of plain's pool of database connections. Seawall has its budget instead.
	pool int
	// connections, if set, is the size of a peer's go-redis pool, in place of one for each goroutine.
	connections int
	ourJSON     bool // a peer decodes with Seawall's JSON library
}

var ourJSON = codec.JSON[product]()

// decode is the peers' decoder.
func (s setup) decode(data []byte) (product, error) {
	if s.ourJSON {
		return ourJSON.Unmarshal(data)
	}
	var value product
	err := json.Unmarshal(data, &value)
	return value, err
}

// localSize leaves room, so that no local tier evicts.
func (s setup) localSize() int { return 2 * s.keys }

// An instance is one application's cache, with connections of its own.
type instance struct {
	get        func(ctx context.Context, id int64) (product, error)
	getMany    func(ctx context.Context, ids []int64) (map[int64]product, error)
	invalidate func(ctx context.Context, id int64) error
	close      func()
	fills      sync.WaitGroup // those that the library is making in the background
}

// check reads an id, and compares the answer with the row's first version.
func (in *instance) check(ctx context.Context, id int64) error {
	got, err := in.get(ctx, id)
	return checkProduct(id, got, err)
}

// The contenders that targets name.
const (
	nameSeawall = "seawall"
	nameRelease = "seawall-release" // added by scripts/build-bench
	namePlain   = "plain"
	nameRueidis = "rueidisaside"
	nameSturdyc = "sturdyc"
	nameOtter   = "otter"

	familyPool  = namePlain + "-pool-"
	withOurJSON = "+json" // ends a name
)

var contenders = []contender{
	{nameSeawall, "its defaults, on a default go-redis client", onRedis | inLocal | batches | coherent | distinct, openSeawall(false)},
	{"seawall-filter", "with a Bloom filter at its default 1% of false positives", filtered, openSeawall(true)},
	{namePlain, "go-redis and singleflight, a connection for each goroutine; batches are a bare MGET", onRedis | batches | distinct, pooled.open(newPlain)},
	{namePlain + "-pipelined", "on go-redis's auto-pipelining", onRedis, pipelined.open(newPlain)},
	{"go-redis/cache", "Once, with JSON, a connection for each goroutine; TinyLFU as the local tier", onRedis | inLocal | distinct, pooled.open(newRedisCache)},
	{"go-redis/cache-pipelined", "on go-redis's auto-pipelining", onRedis, pipelined.open(newRedisCache)},
	{nameRueidis, "client-side caching only as the local tier, though without it a reader can't wait for another's load", onRedis | inLocal | coherent | distinct, openRueidis(0)},
	{nameRueidis + "-1conn", "on one connection, which makes for longer pipelines", onRedis, openRueidis(-1)},
	{nameSturdyc, "go-redis as its distributed storage; Get before GetOrFetch, which spares a local hit its allocations", onRedis | inLocal | distinct, pooled.open(newSturdyc)},
	{nameSturdyc + "-pipelined", "on go-redis's auto-pipelining", onRedis, pipelined.open(newSturdyc)},
	{nameOtter, "no Redis; GetIfPresent, with a maximum size and expiry after writing", inLocal, openOtter(true)},
	{nameOtter + "-no-expiry", "with a maximum size only", inLocal, openOtter(false)},
	plainWithPool(8), plainWithPool(20), plainWithPool(32),
	decodingAsWeDo(namePlain, pooled.open(newPlain)),
	decodingAsWeDo(namePlain+"-pipelined", pipelined.open(newPlain)),
	decodingAsWeDo("go-redis/cache-pipelined", pipelined.open(newRedisCache)),
	decodingAsWeDo(nameRueidis+"-1conn", openRueidis(-1)),
}

func plainWithPool(size int) contender {
	return contender{fmt.Sprint(familyPool, size), fmt.Sprintf("with %d connections", size), variant, func(s setup) (*instance, error) {
		s.connections = size
		return pooled.open(newPlain)(s)
	}}
}

// decodingAsWeDo shows the codec's share. sturdyc and go-zero have encoding/json built in.
func decodingAsWeDo(name string, open func(setup) (*instance, error)) contender {
	return contender{name + withOurJSON, "decoding with Seawall's JSON library", variant, func(s setup) (*instance, error) {
		s.ourJSON = true
		return open(s)
	}}
}
