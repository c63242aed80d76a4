-- The heartbeat on a service that shows nothing of its failovers. The history is then a name kept in a key.
-- Whoever finds a sign that writes may have been lost draws a new one. There are two signs: the caller's
-- last tick is gone, or there was a gap in which nobody could tick.
--
-- KEYS[1]  a hash: 'name', 'since' when it was drawn, 'at' the last tick, and the last gap's 'gap' and 'gap_end'
-- KEYS[2]  a sorted set of processes, by the time of their last tick
-- ARGV     the process, the time of its last tick that was answered or 0, the longest harmless gap, a new name
-- Returns  the time in microseconds, and the name.

local SHORTEST_GAP, REMEMBERED = 2000, 600000
-- A process that has just started judges only a gap that no deploy would explain.
local NEWCOMERS_GAP = 60000

local process, last, harmless = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local record = redis.pcall('HMGET', KEYS[1], 'name', 'since', 'at', 'gap', 'gap_end')
-- A full server lets a script that has begun with a delete go on writing.
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', '0')
local name, since, at = record[1], tonumber(record[2]) or 0, tonumber(record[3]) or 0
local gap, gap_end = tonumber(record[4]) or 0, tonumber(record[5]) or 0
if now - at > SHORTEST_GAP then
  gap, gap_end = now - at, now
end

local doubt = not name
if last == 0 then
  doubt = doubt or now - at > math.max(NEWCOMERS_GAP, harmless)
else
  -- This is ZSCORE, for a user whose rules lack that.
  local kept = tonumber(redis.call('ZADD', KEYS[2], 'XX', 'INCR', '0', process)) or 0
  -- A name that is newer than the sign already answers it.
  local gone = last >= since and now - last < REMEMBERED and kept < last
  doubt = doubt or gone or gap > harmless and gap_end > math.max(last, since)
end
if doubt then
  name, since = ARGV[4] .. decimal(now_us), now
end

redis.call('DEL', KEYS[1]) -- it may be of another type
redis.call('HSET', KEYS[1], 'name', name, 'since', decimal(since), 'at', decimal(now), 'gap', decimal(gap), 'gap_end', decimal(gap_end))
if redis.call('ZADD', KEYS[2], decimal(now), process) == 1 then
  redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', decimal(now - REMEMBERED))
end
return { decimal(now_us), name }
