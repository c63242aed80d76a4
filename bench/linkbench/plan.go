package linkbench

// localRanks is how many of the hottest nodes a local tier starts with. Their lists just fill Seawall's.
const localRanks = localSize / linkTypes

// A plan is the operations that every contender is given, and the state that its cache starts in.
type plan struct {
	rounds [][]operation // the first is not timed

	// The items that the rounds read: those that start in Redis, and those that a write has ended.
	cached, ended []item
	// local has the cached items that each instance has read since their last write.
	local [instances][]item
}

// plan draws the rounds, and then the state that an endless run would have left their items in.
//
// An item is cached if its last read came after its last write. For one that is read at the rate r and written at
// the rate w, the chance of that is r/(r+w). Items that no round reads could not change a result, and are left out.
func (w *workload) plan(timedRounds, operations int) *plan {
	p, seen := new(plan), map[item]bool{}
	for range 1 + timedRounds {
		round := make([]operation, operations)
		for i := range round {
			round[i] = w.next()
			if it, ok := round[i].cachedRead(); ok && !seen[it] {
				seen[it] = true
				w.place(p, it, round[i].rank)
			}
		}
		p.rounds = append(p.rounds, round)
	}
	return p
}

// place goes back in time: an instance has read the item since its last write if that read is the more recent.
func (w *workload) place(p *plan, it item, rank int) {
	read, write := w.rates(it, rank)
	sinceWrite, cached := w.random.ExpFloat64()/write, false
	for i := range instances {
		if sinceRead := w.random.ExpFloat64() / (read / instances); sinceRead < sinceWrite {
			if cached = true; rank < localRanks {
				p.local[i] = append(p.local[i], it)
			}
		}
	}
	if cached {
		p.cached = append(p.cached, it)
	} else {
		p.ended = append(p.ended, it)
	}
}
