-- What common.lua lists, on a server whose scripts may run any command.

local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Redis draws a new replication id when it starts and when it is promoted.
local function history()
  local info = redis.pcall('INFO', 'replication')
  local role = type(info) == 'string' and string.match(info, 'role:(%a+)')
  if role ~= 'master' then
    return role and 'replica' or ''
  end
  local id = string.match(info, 'master_replid:(%x+)')
  if id then
    return id
  end
  -- Kvrocks shows no replication id.
  info = redis.call('INFO', 'server')
  local pid, port = string.match(info, 'process_id:(%d+).-tcp_port:(%d+)')
  return pid and string.find(info, 'kvrocks', 1, true) and pid .. '-' .. port or ''
end

-- A primary with no replica also draws one when a backup attaches, and again when it frees the backlog.
-- It has lost nothing if it is still the same process, has taken nothing from another primary, and has not
-- been promoted, which sets the second offset.
local function lineage()
  local info = redis.pcall('INFO', 'server', 'stats', 'replication')
  if type(info) ~= 'string' then
    return ''
  end
  local run, taken, promoted = string.match(info, 'run_id:(%x+).-total_net_repl_input_bytes:(%d+).-second_repl_offset:(%S+)')
  return run and run .. '-' .. taken .. '-' .. promoted or ''
end

local function send(channel, message)
  return type(redis.pcall('PUBLISH', channel, message)) == 'number'
end

local function listened(channel)
  local reply = redis.pcall('PUBSUB', 'NUMSUB', channel)
  return reply[2] ~= 0, reply.err
end

