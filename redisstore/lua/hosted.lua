-- What common.lua lists, on a service that keeps commands from scripts. The last argument of every script
-- is the history, which the client has from tick.lua, behind the time until which it may be believed.

local told = table.remove(ARGV)

-- Without TIME, the clock is read from a key: its expiry less the time that it has left. It must be the
-- server's own, because a late copy of a claim must not get the stamp of the first.
local function clock()
  local time = redis.pcall('TIME')
  if not time.err then
    return time[1] * 1000000 + time[2]
  end
  local far, ttl = 9000000000000, redis.call('PTTL', KEYS[1])
  if ttl == -2 then
    redis.call('DEL', KEYS[1]) -- a full server lets a script that has begun with a delete go on writing
    redis.call('SET', KEYS[1], '')
  end
  redis.call('PEXPIREAT', KEYS[1], decimal(far))
  local ms = far - redis.call('PTTL', KEYS[1])
  if ttl == -2 then
    redis.call('DEL', KEYS[1])
  elseif ttl == -1 then
    redis.call('PERSIST', KEYS[1])
  else
    redis.call('PEXPIRE', KEYS[1], decimal(math.max(ttl, 1)))
  end
  return ms * 1000 + math.random(0, 999)
end

local now_us = clock()
local now = math.floor(now_us / 1000)

local function history()
  local believed_until, name = string.match(told, '^(%d+) (.*)$')
  return now < tonumber(believed_until) and name or ''
end

local function lineage()
  return ''
end

-- The client sends the messages: behind a proxy, a script's may never reach the subscribers.
local function send()
  return false
end

local function listened()
  return true
end

