-- Applies a batch of one client's operations to the queues of their locks.
--
-- KEYS[1]    the hash of locks
-- ARGV[1]    the lease, the server's time as primary, the start of its run_id (16 bytes), and the
--            client's pid (4) and host
-- ARGV[2]    the operations: verb (1), position of the lock in ARGV[3..] (2), a claim up to its grant.
--            With none, the script only stores the state field.
-- ARGV[3..]  the hash's state field, '', and then the locks' names
-- Returns    for QUEUE and TRY: the grant; 0 if revoked; minus the time until a lease ahead ends;
--            the claim in front if that is of another kind; nil if the queue is full;
--            {} if only the pause after a change of server refuses a TRY.
--            For REVOKE the number of holders, for SWEEP 1 if the lock is gone, and for the others
--            1 if the claim was in force.
--
-- A lock's field is a MessagePack array of claims, holders first. A claim is a string: client (16),
-- serial (8), mode (1), permits (4), limit (4), grant, expiry, since, revoked (1), pid (4), host.
-- Numbers are little-endian; times and grants are doubles, in microseconds of the server's clock.
--
-- Sending it twice is safe, because claims are found by their id: a second QUEUE only renews.

local QUEUE, TRY, RELEASE, RENEW, DOWNGRADE, REVOKE = 1, 2, 3, 4, 5, 6
local READ, PERMITS = 3, 4
local MODE, LIMIT, GRANT, EXPIRY, SINCE, REVOKED = 25, 30, 34, 42, 50, 58
local MAX_QUEUE, LONG_QUEUE = 10000, 200
local pack, read, sub, byte, find = struct.pack, struct.unpack, string.sub, string.byte, string.find

local key, operations = KEYS[1], ARGV[2]
local lease, time_as_primary, run_id = read('<ddc16', ARGV[1])
local stored = redis.call('HMGET', key, unpack(ARGV, 3))
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

-- Another server process wrote this hash, so it may lack claims that are still held. Nothing is
-- granted until those have been renewed, which puts them back, or have run out.
local last_grant, longest, longest_until, frozen_until, writer = 0, 0, 0, 0, run_id
if stored[1] then
  last_grant, longest, longest_until, frozen_until, writer = read('<ddddc16', stored[1])
end
if writer ~= run_id then
  frozen_until = now - time_as_primary + math.max(longest, lease)
end
if lease >= longest or now > longest_until then
  longest, longest_until = lease, now + lease
end
local frozen = now < frozen_until
-- Or a clock that steps back would bring the pause back.
if not frozen then frozen_until = 0 end

local new_claim_end = pack('<ddB', now + lease, now, 0) .. sub(ARGV[1], 33)
local replies, kept, freed, left_over = {}, {}, {}, {}

local function store(serves_old_claim)
  if freed[1] then
    redis.call('HDEL', key, unpack(freed))
  end
  if kept[1] or writer ~= run_id or operations == '' then
    -- A full Redis refuses a script whose first write adds, but not one that has deleted.
    if serves_old_claim then redis.call('HDEL', key, '') end
    local state = pack('<ddddc16', last_grant, longest, longest_until, frozen_until, run_id)
    redis.call('HSET', key, '', state, unpack(kept))
  end
end

-- Most operations take a free lock, or release its only claim. Those need no queue, unless the
-- batch names a lock twice.
local count, ARRAY_OF_ONE = #operations / 44, '\145\217'
local is_simple = not frozen and count == #stored - 1
for i = 1, count do
  local verb, lock, start = read('<BHc33', operations, i * 44 - 43)
  local field = stored[lock]
  if is_simple and verb <= TRY and not field then
    last_grant = last_grant < now and now or last_grant + 1
    kept[#kept + 1] = ARGV[lock + 2]
    kept[#kept + 1] = pack('<c2Bc33dc0', ARRAY_OF_ONE, EXPIRY - 1 + #new_claim_end, start, last_grant, new_claim_end)
    replies[i] = last_grant
  elseif is_simple and verb == RELEASE and field and byte(field) == byte(ARRAY_OF_ONE)
    and find(field, start, 4, true) and byte(field, 3 + REVOKED) == 0 then
    freed[#freed + 1], replies[i] = ARGV[lock + 2], 1
  else
    left_over[#left_over + 1] = i
  end
end
if not left_over[1] then
  store(false)
  return replies
end

local queues, indexes, unsettled, granted = {}, {}, {}, {}

-- A long queue gets an index, which tells where to start looking: claims may have moved since.
local function position_of(id, lock, queue)
  local from
  if #queue > LONG_QUEUE then
    if not indexes[lock] then
      indexes[lock] = {}
      for at, claim in ipairs(queue) do indexes[lock][sub(claim, 1, 24)] = at end
    end
    from = indexes[lock][id]
  else
    from = stored[lock] and find(stored[lock], id, 1, true) and 0
  end
  if not from then return end
  for at = math.min(from, #queue), 1, -1 do
    if sub(queue[at], 1, 24) == id then return at end
  end
  for at = from + 1, #queue do
    if sub(queue[at], 1, 24) == id then return at end
  end
end

local function patch(claim, at, bytes)
  return sub(claim, 1, at - 1) .. bytes .. sub(claim, at + #bytes)
end

-- Drops expired claims from the front, and grants in order while claims fit.
-- Returns when the first of the leases that hold up the rest ends.
local function settle(queue)
  local at, taken, exclusive, soonest = 1, 0, false, frozen and frozen_until or now + lease
  while queue[at] do
    local claim = queue[at]
    local mode, permits, limit, grant, expiry = read('<BI4I4dd', claim, MODE)
    if expiry <= now then
      table.remove(queue, at)
    else
      if expiry < soonest then soonest = expiry end
      taken, exclusive = taken + permits, exclusive or mode < READ
      if grant == 0 then
        if frozen or (mode == PERMITS and taken > limit) or (exclusive and at > 1) then break end
        last_grant = math.max(last_grant + 1, now)
        queue[at] = patch(claim, GRANT, pack('<ddd', last_grant, expiry, now))
        granted[sub(claim, 1, 24)] = last_grant
      end
      at = at + 1
    end
  end
  return soonest
end

local waiting, serves_old_claim = {}, false

for _, i in ipairs(left_over) do
  local verb, lock, id, terms = read('<BHc24c9', operations, i * 44 - 43)
  local queue = queues[lock] or stored[lock] and cmsgpack.unpack(stored[lock]) or {}
  queues[lock] = queue

  local at, grant, revoked = position_of(id, lock, queue)
  if at then
    grant, revoked = read('<d', queue[at], GRANT), byte(queue[at], REVOKED) == 1
    serves_old_claim = true
  end

  local reply = 0
  if verb == RELEASE then
    if at then table.remove(queue, at) end
    unsettled[lock] = queue[1] and true
    reply = (at or frozen) and not revoked and 1 or 0
  elseif revoked then
    reply = 0
  elseif verb <= TRY then
    local limit = sub(terms, 6)
    if queue[1] and sub(queue[1], LIMIT, GRANT - 1) ~= limit then settle(queue) end
    if at then
      queue[at] = patch(queue[at], EXPIRY, pack('<d', now + lease))
      reply = grant
    elseif queue[1] and sub(queue[1], LIMIT, GRANT - 1) ~= limit then
      reply = queue[1]
    elseif #queue >= MAX_QUEUE then
      reply = false
    else
      queue[#queue + 1] = id .. terms .. pack('<d', 0) .. new_claim_end
    end
    if reply == 0 and verb == QUEUE then
      waiting[i], unsettled[lock] = id, true
    elseif reply == 0 then
      settle(queue)
      reply, granted[id] = granted[id] or -1, nil
      for position = #queue, reply < 0 and 1 or #queue + 1, -1 do
        if sub(queue[position], 1, 24) == id then
          table.remove(queue, position)
          unsettled[lock] = true
          break
        end
      end
      if frozen and not queue[1] then reply = {} end
    end
  elseif verb == RENEW and at and grant > 0 then
    queue[at], reply = patch(queue[at], EXPIRY, pack('<d', now + lease)), 1
  elseif verb == DOWNGRADE and at and grant > 0 then
    queue[at], unsettled[lock], reply = patch(queue[at], MODE, terms), true, 1
  elseif verb <= DOWNGRADE then
    if frozen then
      if at then table.remove(queue, at) end
      table.insert(queue, 1, sub(operations, i * 44 - 40, i * 44) .. new_claim_end)
      serves_old_claim, reply = true, 1
    end
  else
    settle(queue)
    serves_old_claim = true
    while verb == REVOKE and queue[reply + 1] and read('<d', queue[reply + 1], GRANT) > 0 do
      reply = reply + 1
      queue[reply] = patch(queue[reply], REVOKED, '\1')
    end
    if verb ~= REVOKE and not queue[1] then reply = 1 end
  end
  replies[i] = reply
end

for lock in pairs(unsettled) do
  unsettled[lock] = settle(queues[lock])
end
for i, id in pairs(waiting) do
  replies[i], granted[id] = granted[id] or now - unsettled[read('<H', operations, i * 44 - 42)], nil
end

for lock, queue in pairs(queues) do
  if queue[1] then
    kept[#kept + 1] = ARGV[lock + 2]
    kept[#kept + 1] = cmsgpack.pack(queue)
  elseif stored[lock] then
    freed[#freed + 1] = ARGV[lock + 2]
  end
end
store(serves_old_claim)

-- Only now, when the grants are stored.
local messages = {}
for id, grant in pairs(granted) do
  local client = sub(id, 1, 16)
  messages[client] = (messages[client] or '') .. sub(id, 17) .. pack('<d', grant)
end
for client, message in pairs(messages) do
  -- In parts, since Valkey 9.1 mixes a message of 16 KiB up with this reply.
  for at = 1, #message, 8192 do
    redis.call('PUBLISH', key .. ':' .. client, sub(message, at, at + 8191))
  end
end
return replies
