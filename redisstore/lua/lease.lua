-- Comes after acquire.lua and settle.lua, so that one call serves these loads' fills and the next ones' claims.
--
-- ARGV[1]    the channel that wakes waiters
-- ARGV[1+i]  the request for KEYS[i]
-- Returns    the time, a space and the message for the waiters if it could not be sent; then each request's answer.

local CLAIM = 0

local replies = { '' }
for i = 1, #KEYS do
  local request = ARGV[i + 1]
  replies[i + 1] = (string.byte(request) == CLAIM and acquire or settle)(KEYS[i], request)
end
replies[1] = decimal(now) .. ' ' .. (#woken > 0 and announce(ARGV[1], woken) or '')
return replies
