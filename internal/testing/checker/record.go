package checker

import (
	"context"
	"errors"

	"github.com/seawall-go/seawall"
)

var sourceOf = map[seawall.Source]Source{
	seawall.FromLocal: Local, seawall.FromStore: Store, seawall.FromFilter: Filter, seawall.FromOrigin: Origin,
}

// ErrQuery is what a loader wraps the database's errors in.
var ErrQuery = errors.New("the query failed")

// A Row is the value that the caches under test hold.
type Row struct {
	Key     int
	Version int64
	// Joined is another row that the value shows, and so depends on. Its version is zero if it is absent.
	Joined *Row `json:",omitempty"`
	// Loaded, if set, is when the loader was called. It tells one fill of an entry from the next.
	Loaded Time `json:",omitempty"`
}

// Parts returns the read and, if its value joins another row, the same read of that row. Each is owed every write.
func (r Read) Parts() []Read {
	if r.Answer != Found || r.joined == nil {
		return []Read{r}
	}
	other := r
	other.Loaded = 0 // the entry is the first row's
	if other.Key, other.Version = r.joined.Key, r.joined.Version; other.Version == 0 {
		other.Answer = Absent
	}
	return []Read{r, other}
}

// Answered returns the read with the result of a Lookup.
func (r Read) Answered(result seawall.Result[Row], err error) Read {
	r.Source, r.Stale, r.Bypassed = sourceOf[result.Source], result.Stale, result.Bypass != seawall.NotBypassed
	switch {
	case errors.Is(err, seawall.ErrNotFound):
		r.Answer = Absent
	case err != nil, result.Source == seawall.FromFallback:
		r.Answer, r.Failure = Failed, failureOf(err)
	case result.Value.Key == r.Key:
		r.Answer, r.Version, r.joined = Found, result.Value.Version, result.Value.Joined
		r.Loaded = result.Value.Loaded
	default:
		r.Answer, r.Version = Found, -1 // another key's row is no version of this one
	}
	return r
}

func failureOf(err error) Failure {
	switch {
	case errors.Is(err, seawall.ErrOverloaded):
		return Shed
	case errors.Is(err, seawall.ErrLoadTimeout):
		return LoadTimedOut
	case errors.Is(err, ErrQuery):
		return QueryFailed
	case errors.Is(err, context.DeadlineExceeded):
		return TimedOut
	}
	return OtherError
}

// AnsweredFresh returns the read with the result of a GetFresh.
func (r Read) AnsweredFresh(row Row, err error) Read {
	r = r.Answered(seawall.Result[Row]{Value: row}, err)
	r.Source = Fresh
	return r
}

// AnsweredInBatch returns the read with its part of the result of a LookupMany.
func (r Read) AnsweredInBatch(results map[int]seawall.Result[Row], err error) Read {
	if batch, ok := errors.AsType[*seawall.BatchError[int]](err); ok {
		err = batch.Failed[r.Key]
	}
	result, found := results[r.Key]
	if !found && err == nil {
		err = seawall.ErrNotFound
	}
	return r.Answered(result, err)
}
