-- Comes before every script. Then comes server.lua or hosted.lua, each of which defines
--
--   now_us, now   the server's clock, in microseconds and in milliseconds
--   history()     the name of this server's unbroken run as a primary; 'replica' on a replica, or ''
--   lineage()     a name that outlasts a change of history in which nothing was lost, or ''
--   send(c, m)    publishes a message, and reports whether it did
--   listened(c)   false only if no client of this server subscribes to the channel; and any refusal to say

-- Lua's own conversion switches to an exponent at 15 digits.
local function decimal(n)
  return string.format('%.0f', n)
end

