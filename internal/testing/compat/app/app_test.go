// Package app is a service that package compat builds against the release and against the checkout, so
// it may use only what the release exports. It answers each line of standard input with one line.
package app

import (
	"bufio"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"net/netip"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/outbox"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/seawallotel"
)

// patient is a timeout that a busy machine does not reach.
const patient = 20 * time.Second

func TestMain(*testing.M) {
	if os.Getenv("SEAWALL_TEST_CHILD") != "app" {
		return
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	s := start(os.Args[1], os.Args[2])
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(s.handle(context.Background(), append(strings.Fields(lines.Text()), "", "", "")))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type item struct {
	ID   int    `json:"id"`
	Name string `json:"name"`
}

// A profile has the kinds of field that real rows have.
type profile struct {
	item
	Joined   time.Time       `json:"joined"`
	Note     string          `json:"note,omitempty"`
	Count    int64           `json:",string"`
	Nickname sql.NullString  `json:"nickname"`
	Avatar   []byte          `json:"avatar"`
	Parent   *item           `json:"parent"`
	Scores   map[int]float64 `json:"scores"`
	Extra    map[string]any  `json:"extra"`
	Raw      json.RawMessage `json:"raw"`
	Address  netip.Addr      `json:"address"`
	Timeout  time.Duration   `json:"timeout"`
	Secret   string          `json:"-"`
}

func loadProfile(_ context.Context, id int) (profile, error) {
	return profile{
		item: item{id, "<Zoë> & \u2028"}, Joined: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), Count: 1 << 60,
		Nickname: sql.NullString{String: "z", Valid: true}, Avatar: []byte{0, 255}, Parent: &item{1, "lamp"},
		Scores: map[int]float64{1: 0.1, 2: 1e21}, Extra: map[string]any{"tags": []any{"a", 1.5, nil}},
		Raw: json.RawMessage(`{"a":1}`), Address: netip.IPv6Loopback(), Timeout: time.Minute,
	}, nil
}

type config = seawall.Config[int, item]

type service struct {
	db     *sql.DB
	rdb    *redis.Client
	box    *outbox.Outbox
	caches map[string]*seawall.Cache[int, item]

	profiles *seawall.Cache[int, profile]

	reader      *sdkmetric.ManualReader
	instruments []string

	pauseNext       atomic.Bool
	paused, resumed chan struct{}
	pausedAnswer    chan string
}

func start(redisAddr, dsn string) *service {
	s := &service{
		db: must(sql.Open("pgx", dsn)), rdb: redis.NewClient(&redis.Options{Addr: redisAddr}),
		caches: map[string]*seawall.Cache[int, item]{}, reader: sdkmetric.NewManualReader(),
		paused: make(chan struct{}), resumed: make(chan struct{}), pausedAnswer: make(chan string),
	}
	// A view is shown every instrument, even one that has nothing to report.
	listInstrument := func(i sdkmetric.Instrument) (sdkmetric.Stream, bool) {
		s.instruments = append(s.instruments, fmt.Sprint(i.Name, " ", i.Kind, " ", i.Unit))
		return sdkmetric.Stream{}, false
	}
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(s.reader), sdkmetric.WithView(listInstrument))
	telemetry := must(seawallotel.New(seawallotel.Config{MeterProvider: meters}))
	hooks := telemetry.Hooks()
	hooks.OnWait = func(context.Context, string) func() {
		fmt.Println("waiting")
		return func() {}
	}

	store := must(redisstore.New(s.rdb, redisstore.Config{Timeout: patient}))
	s.box = must(outbox.New(s.db, outbox.Config{Dialect: outbox.Postgres, Store: store}))
	must(telemetry.ObserveOutbox(s.box))
	for _, cfg := range []config{
		{Name: "plain"},
		{Name: "local", Local: &seawall.LocalConfig{TTL: time.Hour}},
		{Name: "filtered", Filter: &seawall.FilterConfig[int]{Capacity: 1000, Manual: true, Keys: firstRows}},
		{Name: "bounded", MaxStaleness: patient},
	} {
		cfg.TTL, cfg.LoadTimeout, cfg.LeaseTTL = time.Hour, patient, patient
		cfg.Load, cfg.Store, cfg.Hooks = s.load, store, hooks
		s.caches[cfg.Name] = must(seawall.New(cfg))
		must(telemetry.ObserveCache(s.caches[cfg.Name]))
	}
	s.profiles = must(seawall.New(seawall.Config[int, profile]{Name: "profile", TTL: time.Hour, Load: loadProfile, Store: store}))
	return s
}

func firstRows(context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) { _ = yield(1, nil) && yield(2, nil) }
}

func (s *service) load(ctx context.Context, id int) (item, error) {
	row := item{ID: id}
	err := s.db.QueryRowContext(ctx, "SELECT name FROM items WHERE id = $1", id).Scan(&row.Name)
	if s.pauseNext.Swap(false) {
		s.paused <- struct{}{}
		<-s.resumed
	}
	return row, err
}

const upsert = "INSERT INTO items VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET name = $2"

// handle runs a command: a verb and then, as far as it needs them, a cache, an id and a name.
func (s *service) handle(ctx context.Context, words []string) string {
	verb, cache, name := words[0], s.caches[words[1]], words[3]
	id, _ := strconv.Atoi(words[2])
	var err error
	switch verb {
	case "get":
		return get(ctx, cache, id)
	case "profile":
		got := must(s.profiles.Lookup(ctx, 1))
		return fmt.Sprint(reflect.DeepEqual(got.Value, must(loadProfile(ctx, 1))), " ", got.Source)
	case "pause":
		s.pauseNext.Store(true)
		go func() { s.pausedAnswer <- get(ctx, cache, id) }()
		<-s.paused
	case "resume":
		s.resumed <- struct{}{}
		return <-s.pausedAnswer
	case "set":
		must(s.db.ExecContext(ctx, upsert, id, name))
		err = cache.Invalidate(ctx, id)
	case "enqueue":
		tx := must(s.db.BeginTx(ctx, nil))
		must(tx.Exec(upsert, id, name))
		err = cmp.Or(s.box.Enqueue(ctx, tx, cache.Ref(id)), tx.Commit())
	case "once":
		return fmt.Sprint("applied ", must(s.box.WriteOnce(ctx, "operation", func(tx *outbox.Tx) error {
			tx.Invalidate(cache.Ref(id))
			_, err := tx.Exec(upsert, id, name)
			return err
		})))
	case "evict":
		err = s.rdb.Del(ctx, "seawall:"+words[1]+":"+words[2]).Err()
	case "clear":
		err = cache.Clear(ctx)
	case "rebuild":
		err = cache.RebuildFilter(ctx)
	case "migrate":
		err = s.box.Migrate(ctx)
	case "relay":
		go func() { panic(s.box.Run(ctx)) }()
	case "metrics":
		return strings.Join(s.metrics(ctx), "; ")
	default:
		err = errors.New("unknown command")
	}
	if err != nil {
		return err.Error()
	}
	return "ok"
}

func get(ctx context.Context, cache *seawall.Cache[int, item], id int) string {
	result, err := cache.Lookup(ctx, id)
	if errors.Is(err, seawall.ErrNotFound) {
		result.Value.Name = "absent"
	} else if err != nil {
		return err.Error()
	}
	return result.Value.Name + " " + string(result.Source)
}

// metrics lists each instrument with its kind and unit, and each label of those that report now.
func (s *service) metrics(ctx context.Context) []string {
	var collected metricdata.ResourceMetrics
	must(0, s.reader.Collect(ctx, &collected))
	names := s.instruments
	for _, m := range collected.ScopeMetrics[0].Metrics {
		var points []metricdata.DataPoint[float64]
		switch data := m.Data.(type) {
		case metricdata.Sum[float64]:
			points = data.DataPoints
		case metricdata.Gauge[float64]:
			points = data.DataPoints
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				points = append(points, metricdata.DataPoint[float64]{Attributes: point.Attributes})
			}
		}
		for _, point := range points {
			for _, label := range point.Attributes.ToSlice() {
				names = append(names, fmt.Sprint(m.Name, " ", label.Key, "=", label.Value.AsString()))
			}
		}
	}
	return names
}
