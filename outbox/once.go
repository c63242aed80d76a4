package outbox

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/relay"
	"github.com/seawall-go/seawall/internal/store"
)

const (
	maxOperationID = 255
	// maxClaims bounds the tries at an id. Callers that wait for one id can fail each other, by a
	// deadlock on MySQL and a serialization failure on PostgreSQL.
	maxClaims = 5
)

// An operation is the record of a WriteOnce. writeID tells one call from its retries.
type operation struct {
	id, fingerprint []byte
	writeID         int64
	began           mono.Instant // of this process's own call
}

// WriteOnce is Write for an operation that may be retried. The id, 1 to 255 bytes, is recorded in the
// transaction and kept for Config.OperationRetention. Concurrent calls with one id wait for each other.
//
//	true, nil   this call applied the operation
//	false, nil  another call did
//	false, err  this call did not, unless err is ErrOutcomeUnknown; a retry within the retention is safe either way
//
// If the reply to the commit is lost, WriteOnce asks the database what happened, for at most
// Config.ConfirmTimeout. It never runs fn twice.
func (o *Outbox) WriteOnce(ctx context.Context, id string, fn func(tx *Tx) error, opts ...WriteOption) (applied bool, err error) {
	if id == "" || len(id) > maxOperationID {
		return false, fmt.Errorf("outbox: the operation id is %d bytes long, and must be from 1 to %d", len(id), maxOperationID)
	}
	options := optionsOf(opts)
	op := operation{id: []byte(id), fingerprint: options.fingerprint[:], writeID: rand.Int64(), began: mono.Now()}
	tx, earlier, err := o.db.claimWithRetries(ctx, op, options.isolation, maxClaims)
	if err != nil {
		return false, fmt.Errorf("outbox: recording the operation: %w", err)
	}
	if tx == nil {
		return false, o.repeated(ctx, op, earlier)
	}
	w, err := o.commit(tx, fn, op.writeID)
	if w != nil && err != nil {
		return o.confirm(ctx, op, w, err)
	}
	o.conclude(ctx, w, err)
	return err == nil, err
}

// confirm learns the outcome of a commit whose reply was lost. A plain read could find no record
// while the commit is still on its way. So it claims the id again, which waits for the first
// transaction to end, one way or the other.
func (o *Outbox) confirm(ctx context.Context, op operation, w *written, unknown error) (applied bool, err error) {
	bounded, cancel := context.WithTimeout(ctx, o.cfg.ConfirmTimeout)
	defer cancel()
	tx, record, err := o.db.claimWithRetries(bounded, op, sql.LevelDefault, 0)
	if err == nil && record.writeID != op.writeID && mono.Now().Sub(op.began) >= o.cfg.OperationRetention {
		unknown = fmt.Errorf("%w; the call has outlasted OperationRetention, so a retry may apply the operation twice", unknown)
		err = unknown
	}
	if tx != nil {
		tx.rollback()
	}
	switch {
	case err != nil:
		o.conclude(ctx, w, unknown)
		return false, unknown
	case tx != nil:
		return false, fmt.Errorf("%w: the commit failed, and the operation has no record", ErrNotApplied)
	case record.writeID != op.writeID:
		return false, o.repeated(ctx, op, record)
	}
	o.conclude(ctx, w, nil)
	return true, nil
}

// repeated answers a call whose operation another has applied. That one may have died before it
// delivered, so this one does, in order to read the write.
func (o *Outbox) repeated(ctx context.Context, op, earlier operation) error {
	if !bytes.Equal(op.fingerprint, earlier.fingerprint) {
		return ErrOperationReused
	}
	o.counters.duplicates.Add(1)
	// If this fails, the operation has still been applied, and the relay delivers.
	rows, _ := queryAll(ctx, o.db, statementTimeout, (*row).fields,
		selectRows+"{byState} WHERE state < {delivered}"+ofWrite, earlier.writeID)
	items := lists.Map(rows, func(r row) store.Invalidation { return r.change().Invalidation })
	o.deliver(ctx, written{items: items, ids: lists.Map(rows, func(r row) int64 { return r.id }), writeID: earlier.writeID})
	return nil
}

// claimWithRetries repeats claim up to a number of tries or, if that is zero, until ctx ends.
func (d *database) claimWithRetries(ctx context.Context, op operation, isolation sql.IsolationLevel, tries int) (*Tx, operation, error) {
	for try := 1; ; try++ {
		tx, earlier, err := d.claim(ctx, op, isolation)
		if err == nil || try == tries {
			return tx, earlier, err
		}
		if ended := mono.Sleep(ctx, relay.Backoff(try)/4); ended != nil {
			return nil, earlier, fmt.Errorf("%w: %w", ended, err)
		}
	}
}

// claim returns either a transaction that has recorded the operation, or the record that was there.
func (d *database) claim(ctx context.Context, op operation, isolation sql.IsolationLevel) (*Tx, operation, error) {
	var earlier operation
	tx, err := d.begin(ctx, isolation)
	if err != nil {
		return nil, earlier, err
	}
	var inserted int64
	result, err := tx.Exec(d.sql("{insertNew} INTO {p}_operations (id, fingerprint, write_id, created_at) VALUES (?, ?, ?, {now}) {ifNew}"),
		op.id, op.fingerprint, op.writeID)
	if err == nil {
		inserted, err = result.RowsAffected()
	}
	if err == nil && inserted == 1 {
		return tx, earlier, nil
	}
	tx.rollback()
	if err == nil {
		err = d.queryRow(ctx, statementTimeout, "SELECT fingerprint, write_id FROM {p}_operations WHERE id = ?", []any{op.id},
			&earlier.fingerprint, &earlier.writeID)
	}
	return nil, earlier, err
}
