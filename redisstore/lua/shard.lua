-- Stands alone, and keeps to every service's rules. It tells the shards behind one address apart.
--
-- Returns  the replication id of the server that ran it, or ''.

local info = redis.pcall('INFO', 'replication')
return { type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or '' }
