//go:build pinned

package sim

import "runtime"

// pinned says that the runtime is that of scripts/simulate, which adds runtime.Pin.
const pinned = true

func pin(seed uint64) { runtime.Pin(seed) }
