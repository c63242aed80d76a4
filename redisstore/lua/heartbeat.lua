-- ARGV[1]  a channel, if the caller wants to know whether it has subscribers
-- Returns  the time in microseconds, the history, the lineage, and '0' if the channel has none or '' if that is denied.

local heeded, denied = true, nil
if ARGV[1] then
  heeded, denied = listened(ARGV[1])
end
return { decimal(now_us), history(), lineage(), denied and '' or heeded and '1' or '0' }
