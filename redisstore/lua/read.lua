-- Stands alone. It is MGET for a service that sends reads to its replicas, and scripts to its primary.
--
-- Returns  '', then each key's string, or '' if it has none.

local replies = { '' }
for i, key in ipairs(KEYS) do
  local data = redis.pcall('GET', key)
  replies[i + 1] = type(data) == 'string' and data or ''
end
return replies
