package redisstore

import (
	"hash/maphash"
	"sync/atomic"
)

const (
	largeEntry = 16 << 10
	// A call takes a bulk lane if it has this many keys, or this many bytes to carry.
	bulkKeys  = 256
	bulkBytes = 32 << 10
)

// sizes remembers which entries were large when they were last read or written. It forgets freely: a large
// reply that is not expected only holds up its own batch.
type sizes struct {
	used  atomic.Bool
	slots [8192]atomic.Uint64 // half of the key's hash, and the size
}

func (s *sizes) slot(key string) (slot *atomic.Uint64, mark uint64) {
	hash := maphash.String(keySeed, key)
	return &s.slots[hash%uint64(len(s.slots))], hash >> 32
}

// of returns the size of a large entry, or zero.
func (s *sizes) of(key string) int {
	if !s.used.Load() {
		return 0
	}
	slot, mark := s.slot(key)
	if known := slot.Load(); known>>32 == mark {
		return int(uint32(known))
	}
	return 0
}

func (s *sizes) note(key string, size int) {
	if size >= largeEntry {
		slot, mark := s.slot(key)
		slot.Store(mark<<32 | uint64(size))
		s.used.Store(true)
	} else if s.of(key) > 0 {
		slot, _ := s.slot(key)
		slot.Store(0)
	}
}

func isBulk(requests []request) bool {
	bytes := 0
	for _, r := range requests[:min(len(requests), bulkKeys)] {
		bytes += len(r.arg) + r.replySize
	}
	return len(requests) >= bulkKeys || bytes >= bulkBytes
}
