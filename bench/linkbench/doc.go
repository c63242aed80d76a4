// Package linkbench measures Seawall and other Go caches in front of PostgreSQL, under a workload with the shape of
// LinkBench: Armstrong, Ponnekanti, Borthakur and Callaghan, "LinkBench: a Database Benchmark Based on the Facebook
// Social Graph", SIGMOD 2013. It is our own implementation from the published settings. It shares no code with
// LinkBench, and its figures can't be compared with LinkBench's.
//
//	make linkbench
//	make linkbench ARGS='-markdown /tmp/linkbench.md -chart ../docs/linkbench.svg'
//	make linkbench ARGS='-sizes 100000 -links loopback -mixes 5 -contenders plain,seawall -profile /tmp'
//
// Paths are relative to the directory bench. ARGS=-h lists the flags. go-zero is behind the build tag "gozero", which
// "make linkbench" sets.
//
// # The workload
//
// Nodes have links of two types, and a count of each. The published mix is 69% reads (a list of links 50.7, a node 12.9,
// a count 4.9, given links 0.5) and 31% writes (links: add 9, update 8, delete 3; nodes: add 2.6, update 7.4, delete 1).
// Other mixes keep the proportions among the reads and among the writes. Nodes are drawn from Zipf distributions with
// the published exponents, and uniformly for a node's delete.
//
// # The method
//
// Each contender has its own Redis 8, its own copy of a template database, and three instances in this process. An
// instance has its own Redis client, database pool and caches. All contenders use the same prepared statements and
// values, cache absence, and are given the same operations in the same order. Each has its default JSON library. A
// caller takes the next operation as soon as it is free, so p99 is the latency at full load.
//
// A round gives each contender one turn, and starts with a different one each time. The first round is not timed.
// Operations a second and p99 are medians of the rounds, "× plain" is the median of the rounds' ratios, and counts are
// totals. Plain first tries each size of pool in the same setting, and runs with the fastest.
//
// Caches start in the steady state of an endless run with no expiry or eviction. An item that is read at the rate r
// and written at the rate w starts cached with the chance r/(r+w): the same items for every contender, filled through
// its own reads. Only the items that the rounds will read are filled, so Redis's memory is for those and not for the
// whole graph. Local tiers start with their part of that state for the 5,000 hottest nodes.
//
// Queries are all the statements sent, with BEGIN, COMMIT and a relay's own until the outbox has drained, which is not
// timed. Old rows are pruned later, and that is not counted. Database reads are the queries for the
// graph's values. The hit ratio is the share of reads that made none, so a read that shares another's load is a hit.
//
// Every node, list and count has a version, and each contender's whole history goes to internal/testing/checker. A
// read is stale if it began after a later write had returned to its caller. One that a local tier answered within 1 s
// of another instance's write is counted apart, as excused. rueidisaside does not tell which answers are local, so
// any of its reads can be excused. Strict caches are held to the same rule; "make linear" holds them to theirs.
//
// A slow link is a proxy in this process, which takes CPU time from the contenders. It delays by more than it is asked
// to, so each table gives the round trip that was measured. PostgreSQL does not sync to disk, so commits are cheaper
// than in production.
//
// The cost of a hit and the live heap at each size are measured apart, on loopback and with no writes, when Redis
// holds a row and a list for every node.
//
// # Where it departs from LinkBench
//
//   - LinkBench measures a database behind a cache, and its mix is what got past that cache. Here the mix meets the cache.
//   - A rank is the same node for reads and writes, which is the hard case for a cache. It is unrelated to the node's
//     number of links.
//   - The numbers of links follow the published points up to 10. The tail beyond is our own: Pareto, with exponent 1.5.
//   - A list is the newest 50 links, and there are no reads of older ones. Given links are two, and come from the database.
//   - An update of a link picks one that exists, or adds one to an empty list. A delete removes the row and does not hide it.
//   - Data is random letters of a fixed length: 128 for a node and 8 for a link. Added nodes are never read.
package linkbench
