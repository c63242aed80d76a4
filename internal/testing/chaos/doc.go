// Package chaos runs real processes on real Redis (standalone, Sentinel and Cluster) and on PostgreSQL with a standby,
// inflicts two or three faults on them at a time, and hands the history to package checker. It consists of tests.
//
// SEAWALL_CHAOS_OPERATIONS is how many calls to make in all, of which one in a hundred must be a write that commits.
// "make chaos" sets 30,000,000. A run of 1,000,000 or more goes on until every deployment has also met every fault,
// which takes a minute or so each. Without the variable there is a short run, of three fixed rounds on a standalone Redis.
//
// SEAWALL_CHAOS_SEED repeats a long run's rounds of faults. The traffic and its timing differ each time.
//
// The processes share the wall clock, which must not be stepped during a run.
package chaos
