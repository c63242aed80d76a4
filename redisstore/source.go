package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/seawall-go/seawall/internal/base/async"
	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

// cachesPerPoll keeps a poll of the watermark within what a script can pass to one command.
const cachesPerPoll = 1000

// A sourceRecord is the answer of lua/watermark.lua.
type sourceRecord struct {
	serverHistory, database, lineage string
	history, earlier                 store.History
	now                              entry.Time
	marks                            []string
}

func (b *backend) readSource(ctx context.Context, source string, caches []string) (sourceRecord, error) {
	reply, err := b.eval(ctx, watermarkScript, 1, append([]any{b.keys.Source(source)}, operandsOf(caches)...)...)
	if err != nil {
		return sourceRecord{}, err
	}
	return sourceRecord{
		serverHistory: reply[0], now: entry.Time(number(reply[1])), database: reply[2], history: store.History(number(reply[3])),
		lineage: reply[4], earlier: store.History(number(reply[5])), marks: reply[6:],
	}, nil
}

// continued returns the histories of the record that the view's own only continues.
func (r sourceRecord) continued(v *view) []store.History {
	if r.lineage == "" || r.lineage != v.lineage {
		return nil
	}
	return lists.Filter([]store.History{r.history, r.earlier}, func(h store.History) bool { return h != store.Unknown && h != v.history })
}

// viewOf returns the view, once it knows a server that has just given this history. A heartbeat is waited for,
// so that a change that lost nothing is not taken for a moment as one that did.
func (b *backend) viewOf(ctx context.Context, history string) (v *view, knows bool) {
	for deadline := mono.Now().Add(beatInterval + 2*b.RoundTrip()); ; {
		v = b.view.Load()
		knows = v.hasPrimary(history)
		if knows || !v.available || v.history == store.Unknown || history == historyDenied || history == historyReplica ||
			mono.Now() >= deadline || mono.Sleep(ctx, 5*time.Millisecond) != nil {
			return v, knows
		}
	}
}

func (b *backend) Watermarks(ctx context.Context, source string, caches []string) (marks []store.Watermark, err error) {
	for chunk := range slices.Chunk(caches, cachesPerPoll) {
		record, err := b.readSource(ctx, source, chunk)
		if err != nil {
			return nil, err
		}
		v, knows := b.viewOf(ctx, record.serverHistory)
		current := knows && (record.history == v.history || slices.Contains(record.continued(v), record.history))
		for _, text := range record.marks {
			mark := store.Watermark{Exists: record.database != ""}
			if at := entry.Time(number(text)); current && at != 0 && at <= record.now {
				mark.Valid, mark.Age = true, record.now.Sub(at)+time.Millisecond // rounded up
			}
			if mark.Valid || knows && !mark.Exists {
				mark.History = v.history
			}
			marks = append(marks, mark)
		}
	}
	return marks, nil
}

func (b *backend) Survey(ctx context.Context, source string) (store.Survey, error) {
	before := b.view.Load().history
	survey, err := b.survey(ctx, source)
	if after := b.view.Load().history; errors.Is(err, store.ErrHistoryChanged) && after != before && after != store.Unknown {
		return b.survey(ctx, source)
	}
	return survey, err
}

func (b *backend) survey(ctx context.Context, source string) (store.Survey, error) {
	record, err := b.readSource(ctx, source, nil)
	if err != nil {
		return store.Survey{}, err
	}
	if record.serverHistory == historyDenied {
		return store.Survey{}, b.noHistory()
	}
	v := b.view.Load()
	survey := store.Survey{History: v.history, Earlier: record.continued(v), Now: record.now, Database: record.database}
	err = b.eachPrimary(v, func(n *node, tags []string) error {
		replies, err := n.evalEach(ctx, checkpointScript, 1, lists.Map(tags, func(tag string) []any { return []any{b.keys.Checkpoint(source, tag)} })...)
		for _, reply := range replies {
			if now, knows := b.viewOf(ctx, reply[0]); !knows || now.history != v.history {
				return store.ErrHistoryChanged
			}
			history, position, _ := strings.Cut(reply[1], " ")
			survey.Checkpoints = append(survey.Checkpoints, store.Checkpoint{History: store.History(number(history)), Position: number(position)})
		}
		return err
	})
	return survey, err
}

// noHistory says why a script had no history.
func (b *backend) noHistory() error {
	if b.Traits().Hosted {
		return unavailable(errors.New("its heartbeat is late"))
	}
	return errNoHistory
}

func (b *backend) Publish(ctx context.Context, source string, p store.Publication) error {
	v, key := b.view.Load(), b.keys.Source(source)
	n, err := b.route(key)
	if err != nil {
		return err
	}
	if v.history != p.History || p.History == store.Unknown {
		return store.ErrHistoryChanged
	}
	operands := append([]any{key, v.histories[n], p.Database, int64(p.History), int64(p.At), v.lineage}, operandsOf(p.Held)...)
	switch reply, err := n.eval(ctx, publishScript, 1, operands...); {
	case err != nil:
		return err
	case reply[0] == "other database":
		return store.ErrOtherDatabase
	case reply[0] != "ok":
		return store.ErrHistoryChanged
	}
	checkpoint := fmt.Sprint(int64(p.History), p.Position)
	return b.eachPrimary(v, func(n *node, tags []string) error {
		return n.writeCheckpoints(ctx, source, tags, v.histories[n], checkpoint)
	})
}

func (n *node) writeCheckpoints(ctx context.Context, source string, tags []string, history, checkpoint string) error {
	keys, last, keyCount := n.backend.keys, n.told.Load(), 1
	operands := func(tag string) []any { return []any{keys.Checkpoint(source, tag), history, checkpoint} }
	if last != nil && last.shards != nil {
		keyCount = 3
		operands = func(tag string) []any {
			record, processes := keys.History(tag)
			tick := last.shards[tag]
			return []any{keys.Checkpoint(source, tag), record, processes, history, checkpoint, tick.process, tick.at, tick.name}
		}
	}
	replies, err := n.evalEach(ctx, checkpointScript, keyCount, lists.Map(tags, operands)...)
	if slices.ContainsFunc(replies, func(reply []string) bool { return reply[0] != history }) {
		async.Nudge(n.probe)
		return store.ErrHistoryChanged
	}
	return err
}

func (b *backend) Forget(ctx context.Context, source string) error {
	key := b.keys.Source(source)
	if err := b.do(ctx, key, unlink(ctx, key)...); err != nil {
		return err
	}
	return b.eachPrimary(b.view.Load(), func(n *node, tags []string) error {
		return n.do(ctx, unlink(ctx, lists.Map(tags, func(tag string) string { return b.keys.Checkpoint(source, tag) })...)...)
	})
}

// eachPrimary calls visit with each primary and the hash tags of its checkpoints: one, or one for each hidden shard.
func (b *backend) eachPrimary(v *view, visit func(n *node, tags []string) error) error {
	if !b.routable.Load() {
		return errNoTopology
	}
	for n := range v.histories {
		tags, err := n.shardTags()
		if errors.Is(err, errNoSlots) {
			return store.ErrHistoryChanged
		} else if err != nil {
			return unavailable(err)
		}
		if err := visit(n, tags); err != nil {
			return err
		}
	}
	return nil
}
