package linkbench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/seawall-go/seawall/internal/testing/checker"
)

// callerDeadline is far enough off that no healthy round or fill meets it.
const callerDeadline = 30 * time.Minute

// A service is a contender's instances.
type service struct {
	caches [instances]*cache
	dbs    [instances]*database
}

// An outcome is what became of an operation.
type outcome struct {
	checker.Span
	instance int

	answer  checker.Answer // of a read, as are version and local
	version int64
	local   bool
	err     error

	versions [families]int64 // of a write, as in a change
}

var clockStart = time.Now()

func now() checker.Time { return time.Since(clockStart) }

// inParallel makes n calls, in order. Each caller takes the next as soon as it is free, and keeps to one instance.
func inParallel(ctx context.Context, callers, n int, call func(ctx context.Context, instance, i int) error) error {
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for caller := range callers {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, callerDeadline)
			defer cancel()
			for i := int(taken.Add(1)) - 1; i < n; i = int(taken.Add(1)) - 1 {
				if err := call(ctx, caller%instances, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// play runs operations, and returns their outcomes and the time that they took together.
func (s *service) play(ctx context.Context, callers int, ops []operation) ([]outcome, time.Duration, error) {
	outcomes := make([]outcome, len(ops))
	began := now()
	err := inParallel(ctx, callers, len(ops), func(ctx context.Context, instance, i int) error {
		return s.do(ctx, instance, &ops[i], &outcomes[i])
	})
	return outcomes, now() - began, err
}

// do fails on a wrong value, and on a write that may or may not have committed. A failed read is an outcome.
func (s *service) do(ctx context.Context, instance int, op *operation, out *outcome) error {
	out.instance, out.Began = instance, now()
	defer func() { out.Ended = now() }()
	if op.kind.writes() {
		changed, err := s.caches[instance].write(ctx, op)
		out.versions = changed.versions
		return err
	}
	it, cached := op.cachedRead()
	if !cached {
		_, out.err = s.dbs[instance].givenLinks(ctx, op.key, op.ids)
		return nil
	}
	got, local, err := s.caches[instance].read(ctx, it)
	out.local = local
	switch {
	case errors.Is(err, sql.ErrNoRows):
		out.answer = checker.Absent
	case err != nil:
		out.answer, out.err = checker.Failed, err
	case key{got.ID, got.Type} != it.key:
		return fmt.Errorf("a read of %s got the value of %+v", it.text(), got)
	default:
		out.answer, out.version = checker.Found, got.Version
	}
	return nil
}

func (s *service) closeCaches() {
	for i, c := range s.caches {
		if c != nil {
			c.close()
		}
		s.caches[i] = nil
	}
}

func (s *service) close() {
	s.closeCaches()
	for _, db := range s.dbs {
		db.Close()
	}
}
