package hosted

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

const notInScript = "ERR This Redis command is not allowed from script"

// shim comes before a script, and stands between it and the server. It is put on one line, which keeps the
// line numbers in errors.
const shim = `
local real, barred, keyless, declared, replication = redis, %s, %s, %t, %q
local function verdict(name, first, second)
  name = string.upper(name)
  if barred[name] then return { err = %q } end
  if name == 'INFO' and replication ~= '' and string.lower(first or '') == 'replication' then return replication end
  if not declared or keyless[name] then return nil end
  for _, key in ipairs(KEYS) do
    if key == (name == 'BITOP' and second or first) then return nil end
  end
  return { err = 'ERR Script attempted to access a key that it did not declare' }
end
local redis = setmetatable({
  pcall = function(...) return verdict(...) or real.pcall(...) end,
  call = function(...)
    local reply = verdict(...)
    if type(reply) == 'table' then error(reply) end
    return reply or real.call(...)
  end,
}, { __index = real });
`

func luaSet(names []string) string {
	var set strings.Builder
	for _, name := range names {
		fmt.Fprintf(&set, "[%q] = true, ", name)
	}
	return "{ " + set.String() + "}"
}

// A script is what the service makes of one of a client's.
type script struct {
	refusal      string
	source, hash string // with the shim
}

func (s *Service) learn(source string) *script {
	hash := redis.NewScript(source).Hash()
	if known, ok := s.scripts.Load(hash); ok {
		return known.(*script)
	}
	before := fmt.Sprintf(shim, luaSet(s.NotInScripts), luaSet(keyless), s.DeclaredKeys, s.Replication, notInScript)
	wrapped := strings.ReplaceAll(before, "\n", " ") + source
	learnt := &script{refusal: s.readScript(source), source: wrapped, hash: redis.NewScript(wrapped).Hash()}
	s.scripts.Store(hash, learnt)
	return learnt
}

// admitScript returns the service's refusal of an EVAL or EVALSHA, or else puts the shim in it.
func (s *Service) admitScript(args, keys []string) (refusal string) {
	switch {
	case len(keys) == 0 && s.Keyless != "":
		return s.Keyless
	case s.CrossSlot != "" && !oneSlot(keys):
		return cmp.Or(s.ScriptCrossSlot, s.CrossSlot)
	case args[0] == "EVAL":
		learnt := s.learn(args[1])
		args[1] = learnt.source
		return learnt.refusal
	}
	learnt, known := s.scripts.Load(args[1])
	if !known {
		return "NOSCRIPT No matching script. Please use EVAL."
	}
	args[1] = learnt.(*script).hash
	return ""
}

func (c *session) loadScript(source string) frame {
	learnt := c.learn(source)
	if learnt.refusal != "" {
		return failure(learnt.refusal)
	}
	for shard := range c.Shards {
		if reply := c.forward(shard, []string{"SCRIPT", "LOAD", learnt.source}); reply.failed() {
			return reply
		}
	}
	return bulk(redis.NewScript(source).Hash())
}

var (
	anyCall     = regexp.MustCompile(`redis\.p?call\b`)
	literalCall = regexp.MustCompile(`^\(\s*['"]([\w.]+)['"]\s*(?:,\s*(?:['"](?:AND|OR|XOR|NOT)['"]\s*,\s*)?(KEYS\[\d+\]\s*[,)])?|\))`)
	bareUnpack  = regexp.MustCompile(`(^|[^.\w])unpack\b`)
)

// readScript is the check that Tair's proxy makes of a script's text.
func (s *Service) readScript(source string) (refusal string) {
	const bad = "ERR bad lua script for redis cluster, "
	if !s.ReadsScripts {
		return ""
	}
	for _, at := range anyCall.FindAllStringIndex(source, -1) {
		switch call := literalCall.FindStringSubmatch(source[at[1]:]); {
		case call == nil:
			return bad + "first parameter of redis.call/redis.pcall must be a single literal string"
		case slices.Contains(s.NotInScripts, strings.ToUpper(call[1])):
			return notInScript
		case call[2] == "" && !slices.Contains(keyless, strings.ToUpper(call[1])):
			return bad + "all the keys that the script uses should be passed using the KEYS array, and KEYS should not be in expression"
		}
	}
	if bareUnpack.MatchString(source) {
		return bad + "unpack is not supported" // the vendor gives the rule, and not its text
	}
	return ""
}
