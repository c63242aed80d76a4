package lists

import "sync/atomic"

// Room holds a list of one item inside the struct that needs it, which spares the commonest case an allocation.
// It is safe for concurrent use.
type Room[T any] struct {
	item  [1]T
	taken atomic.Bool
}

// Make returns a new list of n zero items. The first list of one is the room's own.
func (r *Room[T]) Make(n int) []T {
	if n == 1 && !r.taken.Swap(true) {
		return r.item[:]
	}
	return make([]T, n)
}
