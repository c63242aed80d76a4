//go:build !pinned

package sim

const pinned = false

func pin(uint64) {}
