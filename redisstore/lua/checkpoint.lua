-- Reads this primary's checkpoint or, given a new one, writes it if the history is as expected.
--
-- KEYS[1]     the checkpoint: "history position"
-- KEYS[2..3]  those of tick.lua, for a write on a hosted service
-- ARGV[1..2]  nothing, or this server's expected history and the new checkpoint
-- ARGV[3..5]  with those keys: the process, the time of its last tick, and the name that it was given
-- Returns     this server's history, and the checkpoint.

local current = history()
-- A checkpoint that is written between a failover and the tick that finds it would hide what was lost.
if KEYS[2] and (redis.call('HGET', KEYS[2], 'name') ~= ARGV[5]
  or (tonumber(redis.call('ZSCORE', KEYS[3], ARGV[3])) or 0) < tonumber(ARGV[4])) then
  current = ''
end
if ARGV[1] == current then
  -- A full server lets a script that has begun with a delete go on writing.
  redis.call('DEL', KEYS[1])
  redis.call('SET', KEYS[1], ARGV[2])
end
return { current, redis.call('GET', KEYS[1]) or '' }
