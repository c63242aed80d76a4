-- Reads a source's watermark for some caches.
--
-- KEYS[1]  the source: a hash of 'database', 'history', 'at' and a 'held:<cache>' for each cache held back.
--          'lineage' is that of the store's primaries, and 'earlier' the history before, if it had the same.
-- ARGV     the caches
-- Returns  this server's history, the time, the database, the watermark's history, the lineage, the earlier
--          history, and then each cache's watermark.

local fields = { 'database', 'history', 'lineage', 'earlier', 'at' }
for i, cache in ipairs(ARGV) do
  fields[i + 5] = 'held:' .. cache
end
local source = redis.call('HMGET', KEYS[1], unpack(fields))
local replies = { history(), decimal(now), source[1] or '', source[2] or '0', source[3] or '', source[4] or '0' }
for i = 1, #ARGV do
  replies[i + 6] = source[i + 5] or source[5] or '0'
end
return replies
