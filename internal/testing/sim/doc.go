// Package sim is a seeded simulation of a fleet, in fake time. It consists of tests.
//
// Each seed draws a configuration, a workload and faults. It runs the real cache, outbox and relay as several
// processes, over one in-process store and one SQLite file, and hands the history to package checker.
//
//	SEAWALL_SIM_SEEDS=10000    runs that many seeds
//	SEAWALL_SIM_SEED=42        starts at that seed, and runs it alone unless SEAWALL_SIM_SEEDS is set
//	SEAWALL_SIM_SCHEDULES=100  runs each seed that many times, with other choices of the runtime
//
// Under scripts/simulate a run replays exactly: that builds the tests on a Go runtime which takes the order of
// goroutines, timers, select cases and maps, and math/rand's numbers, from the seed. Under a plain go test the seed
// fixes only the plan and each actor's choices, and goroutines run in parallel, which is what the race detector needs.
package sim
