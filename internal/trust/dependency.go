package trust

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/seawall-go/seawall/internal/base/mono"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/local"
	"github.com/seawall-go/seawall/internal/store/hub"
)

// maxFollowed bounds the names, of caches and tags, whose watermarks one cache follows for its dependencies.
const maxFollowed = 1000

var errTooManyNames = errors.New("under MaxStaleness, a cache can depend on 1,000 names of tags and caches; put what varies in a tag's key, not its name")

// A Form says how an entry's content stands to a reader.
type Form byte

// The forms.
const (
	Plain     Form = iota // UseEntry alone decides
	Dependent             // its witnesses must be in place too
	Foreign               // it is fresh, but another release of the application stored it
	Lacking               // it lacks a dependency that its key has, or has one that a strict cache may not
)

// FormOf returns an entry's form, and its dependencies if they are intact. known is those that its key gives.
//
// inPlace are dependencies whose witnesses were read with the entry, after UseWitnesses. If it has just those, it is Plain.
func (j *Judge) FormOf(e *entry.Entry, now entry.Time, known, inPlace []entry.Dependency) (Form, []entry.Dependency) {
	if e.Content.Kind() == entry.Missing {
		return Plain, nil
	}
	ours := e.Content.SchemaTag() == j.Schema.Tag()
	var dependencies []entry.Dependency
	if ours && e.Content.IsDependent() {
		if e.Content.Check(j.Schema) != nil {
			return Plain, nil // which UseEntry then finds damaged
		}
		if e.Content.Lists(inPlace) && entry.Covers(inPlace, known) {
			return Plain, inPlace
		}
		if dependencies = e.Content.Dependencies(); len(dependencies) == 0 {
			return Lacking, nil // the list can't be read
		}
	}
	lacking := !entry.Covers(dependencies, known)
	if j.Strict != nil { // another cache's key is invalidated only after its commit
		lacking = lacking || slices.ContainsFunc(dependencies, func(d entry.Dependency) bool { return d.Cache != j.Name })
	}
	switch {
	case (!ours || lacking) && now < e.FreshUntil():
		return Foreign, nil
	case lacking:
		return Lacking, nil
	case dependencies != nil:
		return Dependent, dependencies
	}
	return Plain, nil
}

// UseWitnesses is UseStore for dependencies. It is asked before their witnesses are read.
func (j *Judge) UseWitnesses(ctx context.Context, dependencies []entry.Dependency) Bypass {
	for i, d := range dependencies {
		if j.Store.Pending(d.Cache, d.Key) {
			return InvalidationPending
		}
		if j.MaxStaleness == 0 || i > 0 && feedOf(d) == feedOf(dependencies[i-1]) {
			continue
		}
		followed := j.follow(ctx, feedOf(d))
		if followed == nil {
			return WatermarkOld
		}
		if bypass := followed.useWatermark(); bypass != NotBypassed {
			return bypass
		}
	}
	return NotBypassed
}

// Guard returns what a local copy with these dependencies must pass at each hit, given the last notice that was
// heard before its read began. It returns nil if no copy can be kept yet.
func (j *Judge) Guard(lastNotice uint64, dependencies []entry.Dependency) local.Guard {
	g := &guard{}
	for i, d := range dependencies {
		if j.MaxStaleness == 0 || i > 0 && feedOf(d) == feedOf(dependencies[i-1]) {
			continue
		}
		followed := j.followed(feedOf(d))
		if followed == nil {
			return nil
		}
		g.deadlines = append(g.deadlines, &followed.localUntil)
	}
	g.Lookout = j.Store.Lookout(lastNotice, dependencies)
	return g
}

type guard struct {
	hub.Lookout
	deadlines []*mono.Atomic
}

func (g *guard) Holds(now mono.Instant) bool {
	for _, deadline := range g.deadlines {
		if now >= deadline.Load() {
			return false
		}
	}
	return g.Quiet()
}

// A feed is one watermark: a source's, for a cache or a tag. A relay can hold back each name on its own.
type feed struct{ source, name string }

func feedOf(d entry.Dependency) feed { return feed{d.Source, d.Cache} }

// feeds holds a judge for each watermark that a cache's dependencies have needed.
type feeds struct {
	mu     sync.RWMutex
	judges map[feed]*feedJudge
}

type feedJudge struct {
	Judge
	polled chan struct{} // closed after its first poll
}

func (j *Judge) followed(f feed) *feedJudge {
	j.feeds.mu.RLock()
	defer j.feeds.mu.RUnlock()
	return j.feeds.judges[f]
}

// follow returns nil past maxFollowed.
func (j *Judge) follow(ctx context.Context, f feed) *feedJudge {
	followed := j.followed(f)
	if followed == nil {
		if followed = j.startFollowing(f); followed == nil {
			return nil
		}
	}
	if mono.Now() >= followed.storeUntil.Load() {
		select {
		case <-followed.polled:
		case <-ctx.Done():
		}
	}
	return followed
}

func (j *Judge) startFollowing(f feed) *feedJudge {
	j.feeds.mu.Lock()
	defer j.feeds.mu.Unlock()
	if followed := j.feeds.judges[f]; followed != nil {
		return followed
	}
	if len(j.feeds.judges) == maxFollowed {
		j.Report("reads bypass the cache", errTooManyNames)
		return nil
	}
	f = feed{strings.Clone(f.source), strings.Clone(f.name)}
	followed := &feedJudge{Judge{Scope: j.Scope, Config: Config{Source: f.source, MaxStaleness: j.MaxStaleness}}, make(chan struct{})}
	if !j.Go(func() {
		stop := followed.followWatermark(f.name)
		close(followed.polled)
		<-j.Ctx.Done()
		stop()
	}) {
		return nil
	}
	if j.feeds.judges == nil {
		j.feeds.judges = map[feed]*feedJudge{}
	}
	j.feeds.judges[f] = followed
	return followed
}
