package memstore

import (
	"context"

	"github.com/seawall-go/seawall/internal/base/lists"
	"github.com/seawall-go/seawall/internal/entry"
	"github.com/seawall-go/seawall/internal/store"
)

type source struct {
	database   string
	at         entry.Time
	held       map[string]entry.Time
	checkpoint store.Checkpoint
}

func (src *source) watermark(cache string) entry.Time {
	if at, held := src.held[cache]; held {
		return at
	}
	return src.at
}

func (s *Store) source(name string) *source {
	if src := s.sources[name]; src != nil {
		return src
	}
	return &source{}
}

// Survey implements store.Backend.
func (s *Store) Survey(_ context.Context, name string) (store.Survey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	src := s.source(name)
	return store.Survey{
		History: s.history, Now: now(), Database: src.database, Checkpoints: []store.Checkpoint{src.checkpoint},
	}, s.err()
}

// Publish implements store.Backend.
func (s *Store) Publish(_ context.Context, name string, p store.Publication) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier, checkpoint := s.source(name), store.Checkpoint{History: p.History, Position: p.Position}
	switch {
	case earlier.database != "" && earlier.database != p.Database:
		return store.ErrOtherDatabase
	case p.History != s.history:
		return store.ErrHistoryChanged
	case p.At < earlier.at && earlier.at <= now():
		earlier.checkpoint = checkpoint
		return s.err()
	}
	src := &source{database: p.Database, at: p.At, held: map[string]entry.Time{}, checkpoint: checkpoint}
	for _, cache := range p.Held {
		src.held[cache] = earlier.watermark(cache)
	}
	s.sources[name] = src
	return s.err()
}

// Watermarks implements store.Backend.
func (s *Store) Watermarks(_ context.Context, name string, caches []string) ([]store.Watermark, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	src := s.source(name)
	return lists.Map(caches, func(cache string) store.Watermark {
		if at := src.watermark(cache); at != 0 && at <= now() {
			return store.Watermark{Exists: true, Valid: true, Age: (now() + 1).Sub(at), History: s.history} // rounded up
		} else if src.at == 0 {
			return store.Watermark{History: s.history}
		}
		return store.Watermark{Exists: true}
	}), s.err()
}

// Forget implements store.Backend.
func (s *Store) Forget(_ context.Context, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sources, name)
	return s.err()
}
