package flight

import "testing"

// A race plays one interleaving on a group's clock. The tests of package seawall play the same ones
// through real caches.
type race struct{ Group }

// reader begins a read, and takes its first look.
func (r *race) reader(believesStore bool) *Caller {
	c := new(Caller)
	r.Begin(c)
	r.BeforeLook(c, believesStore)
	return c
}

func (r *race) query() stamp { return r.clock.originEvent() }

// fill is a settlement that found the load's lease intact.
func (r *race) fill(load stamp) stamp { return load.confirmed(r.clock.storeEvent()) }

func TestLateCallerRule(t *testing.T) {
	const accepted, turnedAway = true, false
	for name, c := range map[string]struct {
		play func(*race) (answer stamp, caller *Caller)
		want bool
	}{
		"the caller began before the query": {func(r *race) (stamp, *Caller) {
			caller := r.reader(true)
			return r.query(), caller
		}, accepted},
		"the caller began after the query, whose lease was destroyed": {func(r *race) (stamp, *Caller) {
			load := r.query()
			return load, r.reader(true)
		}, turnedAway},
		"the caller began between the query and its fill": {func(r *race) (stamp, *Caller) {
			load := r.query()
			caller := r.reader(true)
			return r.fill(load), caller
		}, accepted},
		"the caller began after the fill was sent": {func(r *race) (stamp, *Caller) {
			filled := r.fill(r.query())
			return filled, r.reader(true)
		}, turnedAway},
		"the caller began after the claim that found an entry": {func(r *race) (stamp, *Caller) {
			claim := r.clock.storeEvent()
			return claim, r.reader(true)
		}, turnedAway},
		"a caller that bypasses the store began before the query": {func(r *race) (stamp, *Caller) {
			caller := r.reader(false)
			return r.query(), caller
		}, accepted},
		"a caller that bypasses the store began between the query and its fill": {func(r *race) (stamp, *Caller) {
			load := r.query()
			caller := r.reader(false)
			return r.fill(load), caller
		}, turnedAway},
		"the fill came before the caller believed the store again": {func(r *race) (stamp, *Caller) {
			load := r.query()
			caller := r.reader(false)
			filled := r.fill(load)
			r.BeforeLook(caller, true)
			return filled, caller
		}, turnedAway},
		"the fill came after the caller believed the store again": {func(r *race) (stamp, *Caller) {
			load := r.query()
			caller := r.reader(false)
			r.BeforeLook(caller, true)
			return r.fill(load), caller
		}, accepted},
		"a second round does not make the caller any later": {func(r *race) (stamp, *Caller) {
			load := r.query()
			caller := r.reader(true)
			filled := r.fill(load)
			r.BeforeLook(caller, true)
			return filled, caller
		}, accepted},
	} {
		t.Run(name, func(t *testing.T) {
			r := new(race)
			answer, caller := c.play(r)
			f := &Flight{Outcome: Outcome{stamp: answer}, Done: make(chan struct{})}
			close(f.Done)
			caller.flight = f
			outcome, _, err := r.TakeResult(t.Context(), caller)
			if got := outcome != nil; got != c.want || err != nil {
				t.Errorf("accepted is %v, with the error %v; want %v", got, err, c.want)
			}
		})
	}
}
