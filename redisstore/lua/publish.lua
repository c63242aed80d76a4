-- Advances a source's watermark. watermark.lua describes the key.
--
-- ARGV     this server's expected history, the database, the store's history, the watermark,
--          the store's lineage or '', then the caches to hold back
-- Returns  'ok', 'other database' or 'history changed'.

local expected, database, store_history, at, store_lineage = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local earlier = redis.call('HMGET', KEYS[1], 'database', 'history', 'at', 'lineage', 'earlier')
if earlier[1] and earlier[1] ~= database then
  return { 'other database' }
elseif history() ~= expected then
  return { 'history changed' }
end
local continued = store_lineage ~= '' and earlier[4] == store_lineage
local same_history = continued or earlier[2] == store_history
if same_history and tonumber(at) < tonumber(earlier[3]) and tonumber(earlier[3]) <= now then
  return { 'ok' } -- another relay is ahead
end

local held = {}
for i = 6, #ARGV do
  local field = 'held:' .. ARGV[i]
  held[field] = same_history and (redis.call('HGET', KEYS[1], field) or earlier[3]) or '0'
end
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'database', database, 'history', store_history, 'at', at, 'lineage', store_lineage,
  'earlier', continued and (earlier[2] ~= store_history and earlier[2] or earlier[5]) or '0')
for field, watermark in pairs(held) do
  redis.call('HSET', KEYS[1], field, watermark)
end
return { 'ok' }
