-- Registers a new filter, of the BF.* kind if the server has it. Its key's TTL is the lease on the rebuild.
--
-- ARGV     token, TTL, capacity, false-positive rate, bits, hashes, '1' if a bitmap of that size is allowed
-- Returns  the kind and the filter's id, or 'running', 'too large' or 'no history'.

local token, ttl, capacity, rate, bits, hashes, bitmap_fits = unpack(ARGV)
local built_in = history()
if built_in == '' or built_in == 'replica' then
  return { 'no history' }
end
local f = open('next')
if f and in_step(f) then
  return string.sub(f.id, 1, #token) == token and { f.kind, f.id } or { 'running' }
end
-- The stamp sets this filter apart from the empty one that a late copy of the request would make.
local id = token .. string.format('%016.0f', now_us)

if type(redis.pcall('HLEN', STATE)) == 'table' then
  redis.call('DEL', STATE)
end
-- Deleting what isn't there would count as a write, and let a full server accept the rest.
if redis.call('EXISTS', KEYS[3]) == 1 then
  redis.call('UNLINK', KEYS[3])
end
local kind = 'bf'
-- A server can be set to make filters that refuse keys when full, unless told how to grow.
if not redis.pcall('BF.RESERVE', KEYS[3], rate, capacity, 'EXPANSION', '2').err then
  redis.call('BF.INSERT', KEYS[3], 'NOCREATE', 'ITEMS', seals(id))
elseif bitmap_fits == '1' then
  kind = 'bitmap'
  redis.call('SETRANGE', KEYS[3], ID_SIZE + bits / 8 - 1, '\0')
  redis.call('SETRANGE', KEYS[3], 0, id)
else
  return { 'too large' }
end
redis.call('PEXPIRE', KEYS[3], ttl)
local text = table.concat({ FILTER_FORMAT, id, kind, bits, hashes, capacity, decimal(now), built_in }, ' ')
redis.call('HSET', STATE, 'next', text, 'next:keys', 0)
local built_on = lineage()
if built_on ~= '' then
  redis.call('HSET', STATE, 'next:lineage', id .. built_on)
end
return { kind, id }
