-- acquire looks at an entry again, and takes its lease if it has nothing new to offer.
--
-- Request  CLAIM 1 | token 4 | lease TTL 4, whose top bit says "strict" | fill id of the content to replace 18
-- Returns  a status byte and the entry (whole only if PRESENT).

local REFUSED, GRANTED, HELD, PRESENT = '\0', '\1', '\2', '\3'

local STRICT = 2 ^ 31

-- A batch's claims mostly have one TTL, and formatting it is a good part of a claim's cost.
local last_terms, ttl, ttl_text, stamp, lease_end

local function acquire(key, request)
  local token, terms, seen_at = struct.unpack('>c4I4', request, 2)
  if terms ~= last_terms then
    last_terms, ttl = terms, terms % STRICT
    -- The stamp sets a grant apart from one that a late copy of the request might get.
    stamp = NO_WITNESS .. struct.pack('>BI6', math.floor(now_us / 2 ^ 48) + (terms >= STRICT and STAMP_STRICT or 0), now_us % 2 ^ 48)
    ttl_text, lease_end = decimal(ttl), stamp .. struct.pack('>I6', now + ttl)
  end
  local bare = BARE_LEASE .. token .. lease_end
  local taken = redis.pcall('SET', key, bare, 'NX', 'PX', ttl_text)
  if taken and not taken.err then
    return GRANTED .. bare
  end

  local data = redis.pcall('GET', key)
  local e = parse(data)
  if e.body and string.sub(e.body, 1, FILL_ID_SIZE) ~= string.sub(request, seen_at) then
    return PRESENT .. data
  end
  if not e.lease then
    e.lease, e.lease_until = token .. stamp, now + ttl
    local refusal = put(key, e)
    return refusal and REFUSED .. refusal or GRANTED .. header(e)
  end
  if string.sub(e.lease, 1, TOKEN_SIZE) == token then
    return GRANTED .. header(e)
  end
  if not e.awaited then
    -- If the server refuses the flag, the waiter still polls.
    redis.pcall('SETRANGE', key, '1', string.char(string.byte(data, 2) + AWAITED))
  end
  return HELD .. header(e)
end
