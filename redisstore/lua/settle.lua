-- settle renews, fills or releases a lease, if the entry still has it.
--
-- Request  action 1 | lease id 20 | TTL 6 | keep marker 1 | content head 1 | content
-- Returns  '1' if the lease was in force ('2' if it is renewed and awaited), '0' if not, or the server's refusal.

local RENEW, FILL, RELEASE = 1, 2, 3
local LEASE_UNTIL_OFFSET = 22
local woken, filled_at = {}, struct.pack('>I6', now)

local function settle(key, request)
  local action, lease, ttl, keep_marker, head, content_at = struct.unpack('>Bc20I6BB', request)
  -- A bare lease expires with its key, so one that is there is in force.
  if action == FILL and redis.pcall('GETRANGE', key, '0', '21') == BARE_LEASE .. lease
    and not redis.pcall('SET', key, string.char(FORMAT, head) .. filled_at .. string.sub(request, content_at), 'PX', ttl).err then
    return '1'
  end

  local e = peek(key)
  local owned = e.lease == lease
  if not owned then
    if not e.lease or string.sub(e.lease, 1, TOKEN_SIZE) ~= string.sub(lease, 1, TOKEN_SIZE) then
      return '0'
    end
    -- A late copy of the claim made this lease, and no load will ever use it.
    action = RELEASE
  end

  if action == RENEW then
    local reply = redis.pcall('SETRANGE', key, LEASE_UNTIL_OFFSET, struct.pack('>I6', now + ttl))
    if type(reply) == 'table' then
      return reply.err
    end
    if redis.call('PTTL', key) < ttl then
      redis.call('PEXPIRE', key, ttl)
    end
    return e.awaited and '2' or '1'
  end

  if e.awaited then
    woken[#woken + 1] = key
  end
  local had_body, kept = e.body ~= nil, { marker_until = e.marker_until, floor = e.floor }
  if action == FILL then
    e.head, e.body = head, filled_at .. string.sub(request, content_at)
    e.marker_until = keep_marker == 1 and e.marker_until or nil
  elseif action == RELEASE and e.body then
    e, ttl = parse(redis.call('GET', key)), nil
  else
    e.body, ttl = nil, nil
  end
  e.lease = nil
  local refusal = put(key, e, ttl)
  if refusal then
    -- A full server still takes a delete, and then the script's other writes. That spares the waiters the rest of the lease.
    local left = redis.call('PTTL', key)
    if had_body and (action == FILL or action == RELEASE) then
      kept = parse(redis.call('GET', key))
      kept.lease = nil
    end
    if redis.pcall('DEL', key) == 1 then
      put(key, kept, left)
    end
  end
  return refusal or (owned and '1' or '0')
end
