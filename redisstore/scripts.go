package redisstore

import (
	"context"
	"embed"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// Every script returns an array of strings, which reads the same in RESP2 and RESP3.
var (
	leaseScript       = newScript("entry", "acquire", "settle", "lease")
	invalidateScript  = newScript("entry", "invalidate")
	witnessScript     = newScript("entry", "witness")
	heartbeatScript   = newScript("heartbeat")
	tickScript        = newScript("tick")
	joinFleetScript   = newScript("fleet")
	clearedScript     = newScript("cleared")
	filterCheckScript = newScript("filter", "filter_check")
	filterAddScript   = newScript("filter", "filter_add")
	filterInfoScript  = newScript("filter", "filter_info")
	filterBeginScript = newScript("filter", "filter_begin")
	filterBuildScript = newScript("filter", "filter_build")
	watermarkScript   = newScript("watermark")
	publishScript     = newScript("publish")
	checkpointScript  = newScript("checkpoint")
	shardScript       = newLoneScript("shard")
	readScript        = newLoneScript("read")
)

// A script has the hash of its source for each kind of server.
type script struct {
	hash, hostedHash, shardedHash string
	lone                          bool // it has no preamble
}

// sources holds every script's source by its hash. It is not written after start-up.
var sources = map[string]string{}

func newScript(names ...string) *script {
	common, body := readLua("common"), readLua(names...)
	hosted := common + readLua("hosted") + body
	return &script{hash: register(common + readLua("server") + body), hostedHash: register(hosted), shardedHash: register(withLiteralKeys(hosted))}
}

func newLoneScript(name string) *script {
	source := readLua(name)
	return &script{hash: register(source), hostedHash: register(source), shardedHash: register(withLiteralKeys(source)), lone: true}
}

func readLua(names ...string) (source string) {
	for _, name := range names {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source += string(text)
	}
	return source
}

func register(source string) (hash string) {
	hash = redis.NewScript(source).Hash()
	sources[hash] = source
	return hash
}

var (
	luaComment = regexp.MustCompile(`(?m)(^| )-- .*$`)
	// A call whose key is in a variable.
	variableKey = regexp.MustCompile(`redis\.(p?call)\('([A-Z.]+)', (STATE|key|f\.key)\b`)
	bareUnpack  = regexp.MustCompile(`([^.])\bunpack\(`)
)

// withLiteralKeys rewrites a script for a proxy that reads its text, as Tair's does, to see that it keeps
// to its declared keys. Each call must name KEYS[n] itself, and unpack may not be used. Behind such a proxy
// a script gets one entry, or the three keys of one filter.
func withLiteralKeys(source string) string {
	helpers := []string{`local function spread(list, i)
  i = i or 1
  if list[i] then return list[i], spread(list, i + 1) end
end
`}
	source = bareUnpack.ReplaceAllString(luaComment.ReplaceAllString(source, ""), "${1}spread(")
	source = variableKey.ReplaceAllStringFunc(source, func(call string) string {
		match := variableKey.FindStringSubmatch(call)
		name := match[1] + "_" + strings.ReplaceAll(match[2], ".", "_")
		helper := fmt.Sprintf(`local function %[1]s(key, ...)
  if key == KEYS[1] then return redis.%[2]s('%[3]s', KEYS[1], ...) end
  if key == KEYS[2] then return redis.%[2]s('%[3]s', KEYS[2], ...) end
  return redis.%[2]s('%[3]s', KEYS[3], ...)
end
`, name, match[1], match[2])
		if !slices.Contains(helpers, helper) {
			helpers = append(helpers, helper)
		}
		return name + "(" + match[3]
	})
	return strings.Join(helpers, "") + source
}

// command returns the call of a script on the first keyCount of operands, in the form that this server takes.
func (n *node) command(ctx context.Context, s *script, keyCount int, operands ...any) *redis.StringSliceCmd {
	args := append(append(make([]any, 0, 4+len(operands)), "evalsha", s.hash, keyCount), operands...)
	if t := n.traits.Load(); t.Hosted {
		args[1] = s.hostedHash
		if t.Sharded {
			args[1] = s.shardedHash
		}
		if !s.lone {
			args = append(args, n.toldHistory())
		}
	}
	cmd := redis.NewStringSliceCmd(ctx, args...)
	if keyCount > 0 {
		cmd.SetFirstKeyPos(3)
	}
	return cmd
}

// inline turns a script's call from its hash to its source, for a server that has not seen it.
func inline(cmd redis.Cmder) {
	if args := cmd.Args(); args[0] == "evalsha" {
		args[0], args[1] = "eval", sources[args[1].(string)]
	}
}
