package redisstore

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
	"github.com/seawall-go/seawall/internal/testing/storetest"
	"github.com/seawall-go/seawall/internal/testing/testserver"
)

// goldenTime is when the golden entries were written.
const goldenTime = entry.Time(1_800_000_000_000)

func readGolden(t testing.TB, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(text))
}

func unhex(t testing.TB, digits string) []byte {
	data, err := hex.DecodeString(strings.Join(strings.Fields(digits), ""))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// parsersAgree returns a check that Go and Lua keep the same of an entry at goldenTime, and write
// it back as the same bytes. Lua must also find the same header in what peek fetches.
func parsersAgree(t testing.TB) func(data []byte) error {
	rdb := testserver.Redis(t).Client(t)
	ctx := t.Context()
	rewrite := redis.NewScript(fmt.Sprintf("local now = %d\n", goldenTime) + readGolden(t, "lua/entry.lua") + `
		local e, peeked = parse(ARGV[1]), parse(string.sub(ARGV[1], 1, MAX_HEADER + 1))
		assert(header(e, e.head) == header(peeked, peeked.head))
		return (e.body or e.lease or e.marker_until or e.witness) and header(e, e.head) .. (e.body or '') or ''`)
	return func(data []byte) error {
		e, _ := entry.Parse(data)
		if !e.Lease.Live(goldenTime) {
			e.Lease = entry.Lease{}
		}
		if !e.Marker.Live(goldenTime) {
			e.Marker = entry.Marker{}
		}
		var want []byte
		if e.Kind() != entry.Missing {
			want = e.Encode()
		}
		got, err := rewrite.Run(ctx, rdb, nil, data).Text()
		if err == nil && got != string(want) {
			err = fmt.Errorf("of %x Lua keeps %x, and Go %x", data, got, want)
		}
		return err
	}
}

func TestGoAndLuaReadEntriesAlike(t *testing.T) {
	t.Parallel()
	check := parsersAgree(t)
	edges := rapid.SampledFrom([]entry.Time{
		1, goldenTime, goldenTime + 1, goldenTime.Add(entry.MaxLeaseTTL), goldenTime.Add(entry.MaxLeaseTTL) + 1,
		goldenTime.Add(entry.MaxMarkerTTL), goldenTime.Add(entry.MaxMarkerTTL) + 1, 1<<48 - 1, 0,
	})
	rapid.Check(t, func(t *rapid.T) {
		data := entry.Entry{
			Lease:    entry.Lease{ID: rapid.Make[entry.LeaseID]().Draw(t, "id"), Until: edges.Draw(t, "lease")},
			Witness:  rapid.SampledFrom([]entry.Witness{{}, entry.NewWitness(1, 2)}).Draw(t, "witness"),
			Marker:   entry.Marker{Until: edges.Draw(t, "marker"), Floor: rapid.Make[entry.Version]().Draw(t, "floor")},
			FilledAt: goldenTime,
			Content:  entry.NewContent(entry.Value, 1, 1, rapid.Make[entry.Version]().Draw(t, "version"), rapid.SliceOf(rapid.Byte()).Draw(t, "payload")),
		}.Encode()
		otherHead := slices.Clone(data)
		otherHead[1] = rapid.Byte().Draw(t, "head")
		cut := rapid.IntRange(0, len(data)).Draw(t, "cut")
		for _, data := range [][]byte{data, data[:cut], otherHead, otherHead[:cut]} {
			if err := check(data); err != nil {
				t.Fatal(err)
			}
		}
	})
}

// The keys and values here are those of docs/formats.md, as releases have stored them.
func TestWhatAReleaseStoredStillOpens(t *testing.T) {
	t.Parallel()
	rdb := testserver.Redis(t).Client(t)
	r := open(t, rdb, Config{Prefix: "shop"})
	const id = "00112233445566771800000000000000"
	survey, replicationID := r.Look(), rdb.InfoMap(t.Context(), "replication").Item("Replication", "master_replid")
	bitmap := unhex(t, readGolden(t, "../internal/store/bloom/testdata/format1.hex"))
	r.do("set", "shop:!filter:{c}:live", id+string(bitmap))
	r.do("hset", "shop:!filter:{c}", "live", fmt.Sprint("1 ", id, " bitmap 1024 7 100 ", survey.Now, " ", replicationID), "live:keys", 4)
	r.Equal("verdicts", r.Absent(t.Context(), "c", []string{"", "42", "a:b", "键", "43"}, storetest.Long), []bool{false, false, false, false, true})
	r.Equal("keys and capacity", []int64{r.Info().Keys, r.Info().Capacity}, []int64{4, 100})

	// The script sets the bits that the file has.
	r.do("set", "shop:!filter:{c}:live", id+string(make([]byte, len(bitmap))))
	sub := rdb.Subscribe(t.Context(), "shop:!drop")
	defer sub.Close()
	_, err := sub.Receive(t.Context())
	r.Must(err)
	r.Drop("", "42", "a:b", "键")
	r.Equal("the bitmap", bytes.Equal([]byte(rdb.Get(t.Context(), "shop:!filter:{c}:live").Val()[len(id):]), bitmap), true)
	message, err := sub.ReceiveMessage(t.Context())
	r.Must(err)
	r.Equal("the message", message.Payload, "\x00\x07shop:c:\x00\x09shop:c:42\x00\x0ashop:c:a:b\x00\x0ashop:c:键")

	r.Equal("the history of two servers", combineHistories([]string{"a", "b"}), store.History(3610231599994985396))
	r.do("hset", "shop:!source:s", "database", "db", "history", int64(survey.History), "at", int64(survey.Now), "held:stuck", 0)
	r.do("set", "shop:!checkpoint:s:{0}", "4294967296 17")
	r.do("set", "shop:!cleared:c", "1")
	r.do("zadd", "shop:!fleet:f", int64(survey.Now.Add(storetest.Long)), "instance")
	r.Checkpointed(store.Checkpoint{History: 4294967296, Position: 17})
	cleared, _ := r.Cleared(t.Context(), "c")
	instances, _ := r.JoinFleet(t.Context(), "f", "another", storetest.Long)
	r.Equal("the rest", []any{r.Look().Database, r.Mark().Valid, r.In("stuck").Mark().Valid, cleared, instances}, []any{"db", true, false, true, 2})
}

func TestBloomFilterThatAReleaseStoredStillOpens(t *testing.T) {
	t.Parallel()
	r := open(t, testserver.Bloom(t).Client(t), Config{})
	const id = "00112233445566771800000000000000"
	state := string(r.keys) + "!filter:{c}"
	heartbeat, err := r.Backend.(*backend).eval(t.Context(), heartbeatScript, 1, state)
	r.Must(err)
	r.do("bf.reserve", state+":live", 0.001, 100)
	r.do("bf.madd", state+":live", id+"0", id+"1", id+"2", id+"3", unhex(t, "73475cb40a568e8da8a045ce")) // the digest of "42"
	r.do("hset", state, "live", fmt.Sprint("1 ", id, " bf 1024 7 100 ", r.Look().Now, " ", heartbeat[1]), "live:keys", 1)
	t.Cleanup(func() { r.rdb.Del(context.Background(), state, state+":live") })
	r.Equal("verdicts", r.Absent(t.Context(), "c", []string{"42", "43"}, storetest.Long), []bool{false, true})
}
