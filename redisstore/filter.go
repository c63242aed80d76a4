package redisstore

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/rediskeys"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/store/bloom"
)

// Each keeps one step of a rebuild to a few milliseconds of the server's time.
const (
	mergeChunk  = 256 << 10
	insertChunk = 20_000
	// hostedInsertChunk stays under the 3,999 arguments that ElastiCache Serverless takes.
	hostedInsertChunk = 3900
)

var errNoHistory = errors.New("seawall: the store's history can't be read: it needs a primary, and the right to run INFO")

func (b *backend) Absent(ctx context.Context, cache string, keys []string, maxAge time.Duration) []bool {
	requests, state := make([]request, len(keys)), b.keys.Filter(cache)
	for i, key := range keys {
		requests[i] = request{script: filterCheckScript, key: state, arg: string(absenceRequest(key, maxAge))}
	}
	absent, kind := make([]bool, len(keys)), scriptLane
	if b.cluster != nil {
		kind = filterLane
	}
	b.roundTrip(ctx, kind, requests, func(i int, r reply, _ entry.Time) { absent[i] = r.body == "1" })
	return absent
}

func absenceRequest(key string, maxAge time.Duration) []byte {
	digest := bloom.DigestOf(key)
	return appendMillis(append(make([]byte, 0, len(digest)+6), digest[:]...), maxAge)
}

// filterKeys returns the KEYS of a script on a filter.
func filterKeys(state string, more ...string) []any {
	return operandsOf(append(rediskeys.FilterParts(state), more...))
}

func operandsOf(texts []string) []any { return lists.Map(texts, func(text string) any { return text }) }

func (b *backend) evalFilter(ctx context.Context, s *script, cache string, args ...any) ([]string, error) {
	keys := filterKeys(b.keys.Filter(cache))
	return b.eval(ctx, s, len(keys), append(keys, args...)...)
}

func (b *backend) FilterInfo(ctx context.Context, cache string) (store.FilterInfo, error) {
	reply, err := b.evalFilter(ctx, filterInfoScript, cache)
	if err != nil {
		return store.FilterInfo{}, err
	}
	info := store.FilterInfo{Rebuilding: reply[0] == "1", Health: store.FilterHealth(number(reply[1]))}
	if info.Health != store.FilterMissing {
		info.Kind, info.Geometry = reply[2], bloom.Geometry{Bits: number(reply[3]), Hashes: int(number(reply[4]))}
		info.Capacity, info.Keys, info.Age = number(reply[5]), number(reply[6]), time.Duration(number(reply[7]))*time.Millisecond
		info.InForce = time.Duration(number(reply[8])) * time.Millisecond
	}
	return info, nil
}

func (b *backend) BeginFilter(ctx context.Context, cache string, capacity int64, rate float64) (store.FilterBuild, error) {
	var token [8]byte
	_, _ = rand.Read(token[:])
	geometry := bloom.Plan(capacity, rate)
	reply, err := b.evalFilter(ctx, filterBeginScript, cache, hex.EncodeToString(token[:]), store.RebuildTTL.Milliseconds(),
		capacity, rate, geometry.Bits, geometry.Hashes, geometry.Check() == nil)
	if err != nil {
		return nil, err
	}
	switch reply[0] {
	case "running":
		return nil, store.ErrRebuildRunning
	case "too large":
		return nil, geometry.Check()
	case "no history":
		return nil, b.noHistory()
	}
	build := &filterBuild{backend: b, state: b.keys.Filter(cache), id: reply[1]}
	if reply[0] == store.FilterBitmap {
		build.bitmap = bloom.NewBitmap(geometry)
	}
	return build, nil
}

// A filterBuild sends a BF.* filter its keys as they come. A bitmap is made here and merged at the
// end, which spares the server a command for every bit.
type filterBuild struct {
	backend   *backend
	state, id string
	bitmap    *bloom.Bitmap // nil for a BF.* filter
	keys      int64
}

func (f *filterBuild) Add(ctx context.Context, keys []string) error {
	f.keys += int64(len(keys))
	if f.bitmap != nil {
		for _, key := range keys {
			f.bitmap.Add(bloom.DigestOf(key))
		}
		return nil
	}
	size := insertChunk
	if f.backend.Traits().Hosted {
		size = hostedInsertChunk
	}
	for chunk := range slices.Chunk(keys, size) {
		if err := f.insert(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

// insert needs no fence: keys that land in a later rebuild's filter do no harm, and Commit finds out.
func (f *filterBuild) insert(ctx context.Context, keys []string) error {
	args := append(make([]any, 0, 4+len(keys)), "bf.insert", filterKeys(f.state)[2], "nocreate", "items")
	for _, key := range keys {
		digest := bloom.DigestOf(key)
		args = append(args, digest[:])
	}
	cmd := redis.NewSliceCmd(ctx, args...)
	cmd.SetFirstKeyPos(1)
	if err := f.backend.do(ctx, f.state, cmd); err != nil {
		return errors.Join(err, f.Renew(ctx))
	}
	refused := slices.ContainsFunc(cmd.Val(), func(reply any) bool { _, failed := reply.(error); return failed })
	if refused || len(cmd.Val()) != len(keys) {
		return &refusal{"the filter would not take a key"}
	}
	return nil
}

func (f *filterBuild) step(ctx context.Context, args ...any) error {
	operands := append(filterKeys(f.state, rediskeys.FilterScratch(f.state)...), f.id)
	reply, err := f.backend.eval(ctx, filterBuildScript, len(operands)-1, append(operands, args...)...)
	if err == nil && reply[0] != "1" {
		return store.ErrRebuildLost
	}
	return err
}

func (f *filterBuild) Renew(ctx context.Context) error {
	return f.step(ctx, "renew", store.RebuildTTL.Milliseconds())
}

func (f *filterBuild) Commit(ctx context.Context) error {
	if f.bitmap != nil {
		offset := 0
		for chunk := range slices.Chunk(f.bitmap.Bytes, mergeChunk) {
			if err := f.step(ctx, "merge", offset, chunk); err != nil {
				return err
			}
			offset += len(chunk)
		}
		f.bitmap.Bytes = nil // so that a repeated commit has only the last step to take
	}
	return f.step(ctx, "commit", f.keys)
}

func (f *filterBuild) Abort(ctx context.Context) error { return f.step(ctx, "abort") }
