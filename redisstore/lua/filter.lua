-- Comes before the scripts that use a cache's filter. internal/store/bloom mirrors the arithmetic.
--
-- KEYS  the state, the filter in force, the filter being built; all in one slot
--
-- The state is a hash. Its fields 'live' and 'next' describe the two filters as
--   format id kind bits hashes capacity began history
-- 'live:keys' and 'next:keys' count their keys, and 'live:lineage' and 'next:lineage' hold their ids followed
-- by the lineage of the server that they were built on. A bitmap starts with its id, and a BF.* filter
-- holds items made from its id, so that neither can be mistaken for one that was made again from nothing.

local STATE = KEYS[1]
local FILTER_FORMAT, ID_SIZE = 1, 32
local MISSING, SOUND, OUT_OF_STEP = '0', '1', '2'

local function truthy(reply)
  return reply == 1 or reply == true
end

-- seals returns a BF.* filter's own items. Another filter holds a single one as often as it errs.
local function seals(id)
  return id .. '0', id .. '1', id .. '2', id .. '3'
end

local function sealed(key, id)
  local held = redis.pcall('BF.MEXISTS', key, seals(id))
  return truthy(held[1]) and truthy(held[2]) and truthy(held[3]) and truthy(held[4])
end

-- open returns the 'live' or the 'next' filter, if it is described and intact.
local function open(role)
  local text = redis.pcall('HGET', STATE, role)
  if type(text) ~= 'string' then
    return nil
  end
  local format, id, kind, bits, hashes, capacity, began, built_in =
    string.match(text, '^(%d+) (%x+) (%a+) (%d+) (%d+) (%d+) (%d+) (%S+)$')
  local key = role == 'live' and KEYS[2] or KEYS[3]
  if tonumber(format) ~= FILTER_FORMAT then
    return nil
  elseif kind == 'bf' then
    if not sealed(key, id) then
      return nil
    end
  elseif redis.pcall('GETRANGE', key, 0, ID_SIZE - 1) ~= id or redis.call('STRLEN', key) ~= ID_SIZE + bits / 8 then
    return nil
  end
  return {
    role = role, key = key, text = text, id = id, kind = kind, bits = tonumber(bits), hashes = tonumber(hashes),
    capacity = capacity, began = tonumber(began), history = built_in,
  }
end

-- in_step reports whether the server has lost nothing since the filter was begun. If it has only taken a new
-- name, so does the filter.
local function in_step(f)
  local current = history()
  if f.history == current or current == '' or current == 'replica' then
    return f.history == current
  end
  local field = f.role .. ':lineage'
  local built_on = redis.call('HGET', STATE, field)
  if not built_on then
    return false
  elseif built_on ~= f.id .. lineage() then
    redis.pcall('HDEL', STATE, field) -- for good: CONFIG RESETSTAT could bring an old lineage back
    return false
  end
  f.text = string.gsub(f.text, '%S+$', current)
  redis.pcall('HSET', STATE, f.role, f.text)
  return true
end

local function health(f)
  if not f then
    return MISSING
  end
  return in_step(f) and f.began <= now and SOUND or OUT_OF_STEP
end

-- offsets iterates over the bits that a digest has in a bitmap.
local function offsets(f, digest)
  local first, step = struct.unpack('>I6I6', digest)
  local i = -1
  first, step = math.fmod(first, f.bits), math.fmod(step, f.bits)
  return function()
    i = i + 1
    return i < f.hashes and ID_SIZE * 8 + math.fmod(first + i * step, f.bits) or nil
  end
end
