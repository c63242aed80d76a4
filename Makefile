# Every directory with a go.mod is a module. "make lint" finds them; the test targets name theirs.
MODULES := $(sort $(dir $(shell find . -name '.?*' -prune -o -name go.mod -print)))

# 1 fails a test that lacks Redis or a database; "all" also one that lacks any
# other server. See internal/testing/testserver.
export SEAWALL_REQUIRE_SERVERS ?= 1

# The linter's cache holds absolute paths. Shared with a checkout that has since
# been removed, it reports findings whose nolint comments it can no longer read.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

# in-modules runs a command in each module, and fails at the end if any run failed.
in-modules = status=0; for module in $(MODULES); do (cd $$module && $(1)) || status=1; done; exit $$status

# The last release, which "make compat" and "make bench" hold the checkout to.
RELEASE := e00581a
RELEASE_DIR := .tools/release-$(RELEASE)

.PHONY: quick test test-rigs lint servers compat bench linkbench fuzz simulate soak chaos linear

# For the edit loop: the cache, its stores and the simulation, without the race detector or an SQL server.
quick: servers
	go test . ./codec ./seawalltest ./redisstore ./internal/testing/sim $$(go list ./internal/... | grep -v /internal/testing/)

# The longest packages go first. They spend much of their time waiting for servers, so three share two cores.
test: servers
	go test -race -p 3 ./outbox ./cmd/seawall . ./cdc ./redisstore $$(go list ./... | grep -v /testing/linear)
	cd outbox/gormtest && go test -race ./...
	cd bench && go test -race ./manual

# What "make test" has no time for: Porcupine's short run, the benchmarks' own tests, and the simulation's replay.
test-rigs: servers
	go test -race ./internal/testing/linear
	cd bench && go test -race $$(go list ./... | grep -v /manual)
	SEAWALL_SIM_SEEDS=40 scripts/simulate -run ReplaysExactly

servers:
	scripts/install-tools servers

lint:
	scripts/install-tools lint
	@unformatted=$$(find . -name '.?*' -prune -o -name '*.go' -exec gofmt -l {} +) && \
		if [ -n "$$unformatted" ]; then echo "run gofmt -w on:"; echo "$$unformatted"; exit 1; fi
	$(call in-modules,go vet -tags gozero ./...)
	$(call in-modules,PATH="$(CURDIR)/.tools/lint/bin:$$PATH" golangci-lint run --allow-parallel-runners ./...)

$(RELEASE_DIR):
	mkdir -p $@.part && git archive --output $@.tar $(RELEASE) && tar -xf $@.tar -C $@.part
	rm $@.tar && mv $@.part $@

# See internal/testing/compat.
compat: servers $(RELEASE_DIR)
	scripts/install-tools apidiff
	PATH="$(CURDIR)/.tools/apidiff/bin:$$PATH" SEAWALL_RELEASE_DIR="$(CURDIR)/$(RELEASE_DIR)" \
		go test -count=1 -timeout=30m ./internal/testing/compat

# ARGS picks rows, contenders and outputs: see bench/doc.go.
bench: servers $(RELEASE_DIR)
	scripts/build-bench $(RELEASE_DIR) .tools/bench
	cd bench && ../.tools/bench/bench.test -test.run '^$$' -test.bench . -test.benchtime 1x $(ARGS)

# ARGS picks sizes, links, mixes, contenders and outputs: see bench/linkbench/doc.go.
linkbench: servers
	cd bench && go test -c -tags gozero -o ../.tools/linkbench.test ./linkbench
	cd bench && ../.tools/linkbench.test -test.run '^$$' -test.bench . -test.benchtime 1x $(ARGS)

# FUZZTIME is the time for each target, and FUZZ picks some: see scripts/fuzz.
fuzz: servers
	scripts/fuzz

# See internal/testing/sim. For a slice of the run: make simulate FIRST=20001 SEEDS=20000
FIRST ?= 1
SEEDS ?= 100000
simulate:
	SEAWALL_SIM_SEED=$(FIRST) SEAWALL_SIM_SEEDS=$(SEEDS) scripts/simulate -timeout=12h -v -run PromisesHold

soak: simulate servers
	SEAWALL_TENANT_TIME=1m SEAWALL_JOIN_READS=1000000 SEAWALL_DEPENDENTS=100000 SEAWALL_TAGS=1000000 \
		go test -count=1 -timeout=1h -v -run 'RowLevelSecurity|JoinedPages|AnyNumberOfDependents|ExpiredTags' .

# See internal/testing/chaos.
chaos: servers
	SEAWALL_CHAOS_OPERATIONS=$${SEAWALL_CHAOS_OPERATIONS:-30000000} go test -count=1 -timeout=2h -v ./internal/testing/chaos

# See internal/testing/linear.
linear: servers
	SEAWALL_LINEAR_OPERATIONS=$${SEAWALL_LINEAR_OPERATIONS:-1000000} go test -count=1 -timeout=1h -v ./internal/testing/linear
