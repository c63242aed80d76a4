-- ARGV[1]  a channel, if the caller wants to know whether it has subscribers
-- Returns  the time in microseconds, the history, the lineage, and '0' if the channel has none.

return { decimal(now_us), history(), lineage(), ARGV[1] and not listened(ARGV[1]) and '0' or '1' }
