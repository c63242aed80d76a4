version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - intrange
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - wastedassign
  settings:
    depguard:
      rules:
        root:
          files: ["${config-path}/*.go", "!$test"]
          deny:
            - { pkg: github.com/redis, desc: Redis belongs in redisstore }
            - { pkg: github.com/seawall-go/seawall/redisstore, desc: it imports a Redis client }
            - { pkg: github.com/jackc, desc: users bring their own SQL driver }
            - { pkg: github.com/go-sql-driver, desc: users bring their own SQL driver }
            - { pkg: github.com/go-mysql-org, desc: the binlog belongs in cdc }
            - { pkg: modernc.org/sqlite, desc: users bring their own SQL driver }
            - { pkg: go.opentelemetry.io, desc: telemetry belongs in seawallotel }
            - { pkg: github.com/prometheus, desc: telemetry belongs in seawallotel }
        # Imports point down the table of packages in docs/architecture.md.
        base:
          list-mode: lax
          files: ["${config-path}/internal/base/**", "${config-path}/internal/entry/**", "${config-path}/internal/keytext/**", "${config-path}/internal/value/**", "${config-path}/internal/rediskeys/**", "!$test"]
          deny: [{ pkg: github.com/seawall-go/seawall, desc: this is the lowest layer }]
          allow: [github.com/seawall-go/seawall/internal/base/lists, github.com/seawall-go/seawall/internal/base/mono]
        stores:
          list-mode: lax
          files: ["${config-path}/internal/store/**", "${config-path}/internal/memstore/**", "${config-path}/internal/local/**", "!$test"]
          deny: [{ pkg: github.com/seawall-go/seawall, desc: a store knows nothing of the caches on it }]
          allow:
            - github.com/seawall-go/seawall/internal/base
            - github.com/seawall-go/seawall/internal/entry
            - github.com/seawall-go/seawall/internal/store
        mechanisms:
          list-mode: lax
          files: ["${config-path}/internal/scope/**", "${config-path}/internal/trust/**", "${config-path}/internal/gate/**", "${config-path}/internal/filter/**", "${config-path}/internal/depend/**", "${config-path}/internal/strict/**", "!$test"]
          deny: [{ pkg: github.com/seawall-go/seawall, desc: a mechanism knows nothing of the read path }]
          allow:
            - github.com/seawall-go/seawall/internal/base
            - github.com/seawall-go/seawall/internal/entry
            - github.com/seawall-go/seawall/internal/store
            - github.com/seawall-go/seawall/internal/local
            - github.com/seawall-go/seawall/internal/scope
            - github.com/seawall-go/seawall/internal/trust
            - github.com/seawall-go/seawall/internal/gate
            - github.com/seawall-go/seawall/internal/strict
        flight:
          list-mode: lax
          files: ["${config-path}/internal/flight/**", "!$test"]
          deny: [{ pkg: github.com/seawall-go/seawall, desc: a flight knows nothing of the read that joins it }]
          allow:
            - github.com/seawall-go/seawall/internal/base
            - github.com/seawall-go/seawall/internal/entry
            - github.com/seawall-go/seawall/internal/store
            - github.com/seawall-go/seawall/internal/scope
            - github.com/seawall-go/seawall/internal/trust
            - github.com/seawall-go/seawall/internal/gate
            - github.com/seawall-go/seawall/internal/depend
            - github.com/seawall-go/seawall/internal/keytext
        engine:
          list-mode: lax
          files: ["${config-path}/internal/engine/**", "!$test"]
          deny: [{ pkg: github.com/seawall-go/seawall, desc: the engine works on text and bytes through the contract of a store }]
          allow:
            - github.com/seawall-go/seawall/internal/base
            - github.com/seawall-go/seawall/internal/entry
            - github.com/seawall-go/seawall/internal/keytext
            - github.com/seawall-go/seawall/internal/store
            - github.com/seawall-go/seawall/internal/local
            - github.com/seawall-go/seawall/internal/scope
            - github.com/seawall-go/seawall/internal/trust
            - github.com/seawall-go/seawall/internal/gate
            - github.com/seawall-go/seawall/internal/depend
            - github.com/seawall-go/seawall/internal/flight
        redisstore:
          list-mode: lax
          files: ["${config-path}/redisstore/**", "!$test"]
          deny: [{ pkg: github.com/seawall-go/seawall, desc: a store knows nothing of the caches on it }]
          allow:
            - github.com/seawall-go/seawall/internal/base
            - github.com/seawall-go/seawall/internal/entry
            - github.com/seawall-go/seawall/internal/keytext
            - github.com/seawall-go/seawall/internal/rediskeys
            - github.com/seawall-go/seawall/internal/store
        relay:
          list-mode: lax
          files: ["${config-path}/internal/relay/**", "!$test"]
          deny: [{ pkg: github.com/seawall-go/seawall, desc: a relay reaches caches only through the store }]
          allow:
            - github.com/seawall-go/seawall/internal/base
            - github.com/seawall-go/seawall/internal/keytext
            - github.com/seawall-go/seawall/internal/store
            - github.com/seawall-go/seawall/internal/relay
        library:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/internal/admin/**"]
          deny: [{ pkg: github.com/seawall-go/seawall/internal/admin, desc: administration is for the command line }]
        engine-users:
          files: ["$all", "!$test", "!${config-path}/*.go", "!${config-path}/internal/engine/**"]
          deny:
            - { pkg: github.com/seawall-go/seawall/internal/engine, desc: only package seawall drives the engine }
            - { pkg: github.com/seawall-go/seawall/internal/flight, desc: only package seawall drives the engine }
        commands:
          files: ["${config-path}/cmd/seawall/*.go", "!$test"]
          deny: [{ pkg: github.com/seawall-go/seawall/internal/store/hub, desc: commands reach a store through internal/admin }]
        product:
          files: ["$all", "!$test", "!${config-path}/internal/testing/**", "!${config-path}/bench/**", "!${config-path}/cmd/seawall/internal/drill/**"]
          deny: [{ pkg: github.com/seawall-go/seawall/internal/testing, desc: only tests and the drill use the test rigs }]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: time-naming
        - name: var-naming
  exclusions:
    rules:
      - linters: [errcheck]
        text: 'Error return value of `(.*\.(Close|Rollback)|fmt\.Fprint(f|ln)?|os\.Remove(All)?)` is not checked'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
