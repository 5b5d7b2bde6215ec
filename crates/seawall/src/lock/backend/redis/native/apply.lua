-- Applies a batch of one client's operations to the queues of their locks.
--
-- KEYS[1]    the hash of locks
-- ARGV[1]    the header: the lease; how long the server has been the primary; how long to pause if
--            the hash is missing; the start of the server's id (16 bytes); 1 if the client knows that this
--            server took over with every lock (1); the client's pid (4) and host
-- ARGV[2]    the operations, 44 bytes each: the action (1), the position of the lock in ARGV[3..] (2),
--            and a claim up to its grant. With no operations, the script only stores the state field.
-- ARGV[3..]  the name of the state field, which is empty, and then the names of the locks
-- Returns    a reply for each operation, and after them the time left if grants are paused.
--            QUEUE and TRY: the grant; 0 if the claim is revoked; minus the time after which to ask
--              again; the first claim if that is of another kind; nil if the queue is full; or {} if
--              only the pause refuses a TRY.
--            REVOKE: the number of holders. SWEEP: 1 if the lock is gone.
--            The others: 1 if the claim was stored and not revoked.
--
-- A lock's field is a MessagePack array of claims, holders first. A claim is a string: client (16),
-- serial (8), mode (1), permits (4), limit (4), grant, expiry, since, revoked (1), pid (4), host.
-- The state field has the last grant, the longest lease in use, the time until which that is in use,
-- the end of the pause, and the id of the server that wrote it (16).
-- Numbers are little-endian. Times and grants are doubles, in microseconds of the server's clock.
--
-- Sending it twice is safe, because claims are found by their id: a second QUEUE only renews.

local QUEUE, TRY, RELEASE, RENEW, DOWNGRADE, REVOKE = 1, 2, 3, 4, 5, 6
local READ, PERMITS = 3, 4
-- Where the parts of a claim begin.
local MODE, LIMIT, GRANT, EXPIRY, REVOKED = 25, 30, 34, 42, 58
local ID_BYTES, OPERATION_BYTES = 24, 44
local MAX_QUEUE, LONG_QUEUE = 10000, 200
-- A pause can be ended early, and no message tells of that, so waiters ask again this often.
local PAUSED_RECHECK = 500000
-- How MessagePack begins an array of one string. The string's length follows.
local ARRAY_OF_ONE = '\145\217'
local call, pack, read, sub, byte = redis.call, struct.pack, struct.unpack, string.sub, string.byte

local key, operations = KEYS[1], ARGV[2]
local stored = call('HMGET', key, unpack(ARGV, 3))
local count = #operations / OPERATION_BYTES
local replies, to_store, to_delete = {}, {}, {}

-- Most operations release a lock's only claim, or take a free lock. These two fast paths decode no
-- queue, and the first needs neither the clock nor the state. They require each lock to be named once.
local has_distinct_locks, unanswered = count == #stored - 1, count
for i = 1, has_distinct_locks and count or 0 do
  local field, start = stored[i + 1], (i - 1) * OPERATION_BYTES
  if field and byte(operations, start + 1) == RELEASE and byte(field) == 145 and byte(field, 3 + REVOKED) == 0
    and sub(field, 4, 3 + ID_BYTES) == sub(operations, start + 4, start + 3 + ID_BYTES) then
    to_delete[#to_delete + 1], replies[i], unanswered = ARGV[i + 3], 1, unanswered - 1
  end
end
if unanswered == 0 and count > 0 then
  call('HDEL', key, unpack(to_delete))
  return replies
end

local lease, time_as_primary, pause_if_empty, server, lost_nothing, rest_of_header =
  read('<dddc16B', ARGV[1])
local time = call('TIME')
local now = time[1] * 1e6 + time[2]

-- If another server process wrote the hash, or there is none on a server that has just started, then
-- claims that are still held may be missing. Nothing is granted until those have been renewed, which
-- stores them again, or have run out.
local last_grant, longest_lease, longest_until, paused_until, writer = 0, 0, 0, now + pause_if_empty, nil
if stored[1] then
  last_grant, longest_lease, longest_until, paused_until, writer = read('<ddddc16', stored[1])
  if lost_nothing == 1 then
    paused_until = 0
  elseif writer ~= server then
    paused_until = math.max(paused_until, now - time_as_primary + math.max(longest_lease, lease))
  end
end
if lease >= longest_lease or now > longest_until then
  longest_lease, longest_until = lease, now + lease
end
local is_paused = now < paused_until
-- A pause that is over is erased, or a clock that steps back would bring it back.
if not is_paused then paused_until = 0 end

-- What follows the grant in a claim that is stored now.
local claim_tail = pack('<ddB', now + lease, now, 0) .. sub(ARGV[1], rest_of_header)

for i = 1, has_distinct_locks and not is_paused and count or 0 do
  if not stored[i + 1] then
    local action, _, claim_head = read('<BHc33', operations, (i - 1) * OPERATION_BYTES + 1)
    if action <= TRY then
      last_grant = last_grant < now and now or last_grant + 1
      to_store[#to_store + 1] = ARGV[i + 3]
      to_store[#to_store + 1] =
        pack('<c2Bc33dc0', ARRAY_OF_ONE, EXPIRY - 1 + #claim_tail, claim_head, last_grant, claim_tail)
      replies[i], unanswered = last_grant, unanswered - 1
    end
  end
end

local function store(must_succeed_when_full)
  if to_delete[1] then call('HDEL', key, unpack(to_delete)) end
  if to_store[1] or writer ~= server or count == 0 then
    -- A full Redis refuses a script whose first write adds data, but not one that has deleted some.
    if must_succeed_when_full then call('HDEL', key, '') end
    local state = pack('<ddddc16', last_grant, longest_lease, longest_until, paused_until, server)
    call('HSET', key, '', state, unpack(to_store))
  end
  if is_paused then replies[#replies + 1] = paused_until - now end
end

if unanswered == 0 then
  store(false)
  return replies
end

-- The general path. These tables are by the position of the lock, except `grants`, which is by claim id.
local queues, indexes, needs_advance, grants = {}, {}, {}, {}

-- A long queue gets an index. It only tells where to start looking, since claims may have moved.
local function position_of(id, lock, queue)
  local from
  if #queue > LONG_QUEUE then
    if not indexes[lock] then
      indexes[lock] = {}
      for at, claim in ipairs(queue) do indexes[lock][sub(claim, 1, ID_BYTES)] = at end
    end
    from = indexes[lock][id]
  else
    from = stored[lock] and string.find(stored[lock], id, 1, true) and 0
  end
  if not from then return end
  for at = math.min(from, #queue), 1, -1 do
    if sub(queue[at], 1, ID_BYTES) == id then return at end
  end
  for at = from + 1, #queue do
    if sub(queue[at], 1, ID_BYTES) == id then return at end
  end
end

local function overwrite(claim, at, bytes)
  return sub(claim, 1, at - 1) .. bytes .. sub(claim, at + #bytes)
end

-- After a failover one client may renew another's claim, which must not shorten its lease.
local function renewed(claim)
  return overwrite(claim, EXPIRY, pack('<d', math.max(now + lease, (read('<d', claim, EXPIRY)))))
end

-- Drops expired claims from the front of a queue, and grants claims in order for as long as they fit.
-- Returns the earliest time at which a lease or the pause that holds up the rest may end.
local function advance(queue)
  local at, permits_taken, has_exclusive = 1, 0, false
  local earliest = is_paused and math.min(paused_until, now + PAUSED_RECHECK) or now + lease
  while queue[at] do
    local claim = queue[at]
    local mode, permits, limit, grant, expiry = read('<BI4I4dd', claim, MODE)
    if expiry <= now then
      table.remove(queue, at)
    else
      if expiry < earliest then earliest = expiry end
      permits_taken, has_exclusive = permits_taken + permits, has_exclusive or mode < READ
      if grant == 0 then
        if is_paused or (mode == PERMITS and permits_taken > limit) or (has_exclusive and at > 1) then break end
        last_grant = math.max(last_grant + 1, now)
        queue[at] = overwrite(claim, GRANT, pack('<ddd', last_grant, expiry, now))
        grants[sub(claim, 1, ID_BYTES)] = last_grant
      end
      at = at + 1
    end
  end
  return earliest
end

-- Whether a lock has more holders than fit, which only a failover can cause. The answer is kept for this call.
local too_many_holders = {}
local function has_too_many_holders(queue)
  if too_many_holders[queue] == nil then
    local holders, permits_taken, has_exclusive, is_over = 0, 0, false, false
    for _, claim in ipairs(queue) do
      local mode, permits, limit, grant, expiry = read('<BI4I4dd', claim, MODE)
      if grant == 0 then break end
      if expiry > now then
        holders, permits_taken, has_exclusive = holders + 1, permits_taken + permits, has_exclusive or mode < READ
        is_over = is_over or (mode == PERMITS and permits_taken > limit) or (has_exclusive and holders > 1)
      end
    end
    too_many_holders[queue] = is_over
  end
  return too_many_holders[queue]
end

-- Queues a new claim or renews a stored one. Returns the reply, or 0 if the claim is not granted yet.
local function enqueue(queue, at, id, mode_and_permits)
  local limit = sub(mode_and_permits, 6)
  local function is_other_kind() return queue[1] and sub(queue[1], LIMIT, GRANT - 1) ~= limit end
  if at then
    queue[at] = renewed(queue[at])
    return (read('<d', queue[at], GRANT))
  end
  -- The claims of the other kind may have expired.
  if is_other_kind() then advance(queue) end
  if is_other_kind() then return queue[1] end
  if #queue >= MAX_QUEUE then return false end
  queue[#queue + 1] = id .. mode_and_permits .. pack('<d', 0) .. claim_tail
  return 0
end

-- Returns the reply to a TRY whose claim is queued, and removes the claim unless it is granted.
local function grant_or_remove(lock, queue, id)
  advance(queue)
  local grant = grants[id]
  grants[id] = nil
  if grant then return grant end
  for at = #queue, 1, -1 do
    if sub(queue[at], 1, ID_BYTES) == id then
      table.remove(queue, at)
      break
    end
  end
  needs_advance[lock] = true
  return is_paused and not queue[1] and {} or -1
end

local function revoke_holders(queue)
  local holders = 0
  while queue[holders + 1] and read('<d', queue[holders + 1], GRANT) > 0 do
    holders = holders + 1
    queue[holders] = overwrite(queue[holders], REVOKED, '\1')
  end
  return holders
end

-- The operations whose claims wait, with their locks and ids. They are answered last.
local waiting, must_succeed_when_full = {}, false

local function apply(i)
  local start = (i - 1) * OPERATION_BYTES
  local action, lock, id, mode_and_permits, known_grant = read('<BHc24c9d', operations, start + 1)
  local queue = queues[lock] or stored[lock] and cmsgpack.unpack(stored[lock]) or {}
  queues[lock] = queue

  local at = position_of(id, lock, queue)
  local is_granted = at and read('<d', queue[at], GRANT) > 0
  local is_revoked = at and byte(queue[at], REVOKED) == 1
  -- A full server refuses only new claims.
  must_succeed_when_full = must_succeed_when_full or at or action >= RENEW

  if action == RELEASE then
    if at then table.remove(queue, at) end
    needs_advance[lock] = queue[1] and true
    -- During a pause a missing claim was lost by the server, and no other claim has had its lock.
    return (at or is_paused) and not is_revoked and 1 or 0
  elseif is_revoked then
    -- A holder that is cut off counts on its last renewal, which only the old primary may have had.
    -- So the copy of that renewal extends even a revoked claim, or the next holder would come too soon.
    if is_paused and action == RENEW then queue[at] = renewed(queue[at]) end
    return 0
  elseif action <= TRY then
    -- A primary that had been replaced may have made this grant, while the real holder was renewing on
    -- the new one. The client has not heard of the grant, so it becomes the first waiter.
    if is_granted and known_grant == 0 and queue[2] and has_too_many_holders(queue) then
      local waiter = overwrite(table.remove(queue, at), GRANT, pack('<d', 0))
      while queue[at] and read('<d', queue[at], GRANT) > 0 do at = at + 1 end
      table.insert(queue, at, waiter)
    end
    local reply = enqueue(queue, at, id, mode_and_permits)
    if reply ~= 0 then return reply end
    if action == TRY then return grant_or_remove(lock, queue, id) end
    waiting[i], needs_advance[lock] = { lock, id }, true
    return 0
  elseif action <= DOWNGRADE and is_granted then
    if action == RENEW then queue[at] = renewed(queue[at]) end
    -- A renewal downgrades too, in case a failover has lost the downgrade.
    if byte(mode_and_permits) == READ and byte(queue[at], MODE) < READ then
      queue[at], needs_advance[lock] = overwrite(queue[at], MODE, mode_and_permits), true
    end
    return 1
  elseif action <= DOWNGRADE then
    if not is_paused then return 0 end
    -- This server lacks the grant, so the holder's claim is stored again, at the front.
    if at then table.remove(queue, at) end
    table.insert(queue, 1, sub(operations, start + 4, start + OPERATION_BYTES) .. claim_tail)
    return 1
  end
  advance(queue)
  if action == REVOKE then return revoke_holders(queue) end
  return queue[1] and 0 or 1
end

for i = 1, count do
  if not replies[i] then replies[i] = apply(i) end
end

local recheck_at = {}
for lock in pairs(needs_advance) do
  recheck_at[lock] = advance(queues[lock])
end
for i, waiter in pairs(waiting) do
  local lock, id = waiter[1], waiter[2]
  replies[i], grants[id] = grants[id] or now - recheck_at[lock], nil
end

for lock, queue in pairs(queues) do
  if queue[1] then
    to_store[#to_store + 1] = ARGV[lock + 2]
    to_store[#to_store + 1] = cmsgpack.pack(queue)
  elseif stored[lock] then
    to_delete[#to_delete + 1] = ARGV[lock + 2]
  end
end
store(must_succeed_when_full)

-- The remaining grants went to waiters outside this batch. They are told only now, when the grants
-- are stored. A client's id has a hash tag that puts its channel into the slot of KEYS[1].
local messages = {}
for id, grant in pairs(grants) do
  local client = sub(id, 1, 16)
  messages[client] = (messages[client] or '') .. sub(id, 17) .. pack('<d', grant)
end
for client, message in pairs(messages) do
  -- The message is sent in parts, since Valkey 9.1 mixes one of 16 KiB up with this script's reply.
  for at = 1, #message, 8192 do
    call('PUBLISH', key .. ':' .. client, sub(message, at, at + 8191))
  end
end
return replies
