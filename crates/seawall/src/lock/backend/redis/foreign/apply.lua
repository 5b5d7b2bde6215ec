-- Applies a batch of one client's operations to locks in Redisson's layout or the plain one.
--
-- KEYS       for each operation: the lock; its turn key, or the lock again if it can have none;
--            and in the mode READ the reader's timer
-- ARGV[1]    the lease in milliseconds
-- ARGV[2]    the start of this client's owners
-- ARGV[3]    three letters for each operation: verb, mode, and 1 if this client listens to the lock
-- ARGV[4]    1 on a cluster, where Java listens to shard channels
-- ARGV[5]    the milliseconds for which no lock may be taken
-- ARGV[6..]  each operation's serial, which completes its owner
-- Returns    for QUEUE and TRY: the grant, which is the time in microseconds; minus the milliseconds
--            to wait; nil if the key has another type; or {} if only the pause refuses a TRY.
--            For the others, 1 if the claim was in force.
--
-- These layouts have no queue. The turn key, which lives for moments, makes Seawall's clients stand
-- back: it names a client that has just had the mutex, '*' for all of them, or a waiting writer.
--
-- Sending it twice is safe, because claims are found by their owner: a second QUEUE only renews.

local QUEUE, TRY, RELEASE, DOWNGRADE = string.byte('qtxd', 1, 4)
local PLAIN, MUTEX, WRITE, READ, YES = string.byte('pmwr1', 1, 5)
local STAND_BACK_MS, WRITER_WAITS_MS = 5, 1500
local call = redis.call

local lease, client, orders, is_cluster = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == '1'
local now

local function grant()
  if not now then
    local time = call('TIME')
    now = time[1] * 1e6 + time[2]
  end
  return now
end

-- Returns nil for a key of another type.
local function holds(mode, lock, owner)
  if mode == PLAIN then
    local holder = redis.pcall('GET', lock)
    if type(holder) ~= 'table' then return holder == owner end
  else
    local counts = redis.pcall('HMGET', lock, owner, owner .. ':write')
    if not counts.err then return (counts[1] or counts[2]) and true end
  end
end

local function prolong(lock, timer)
  -- Another reader may need the lock for longer.
  if not timer or call('PTTL', lock) < tonumber(lease) then call('PEXPIRE', lock, lease) end
  if timer then call('SET', timer, 1, 'PX', lease) end
end

local function acquire(verb, mode, lock, turn, timer, owner)
  local left = call('PTTL', lock)
  if left ~= -2 then
    local is_ours = holds(mode, lock, owner)
    if is_ours == nil then return false end
    if is_ours then
      prolong(lock, timer)
      return grant()
    end
    if mode ~= READ or call('HGET', lock, 'mode') ~= 'read' then
      if verb == QUEUE and turn and (mode == WRITE or mode == MUTEX and call('HGET', lock, 'mode')) then
        call('SET', turn, owner, 'PX', WRITER_WAITS_MS)
      end
      return left < 0 and -lease or -left - 1
    end
  end

  if ARGV[5] ~= '0' then return verb == TRY and {} or -ARGV[5] end
  local favoured = turn and call('GET', turn)
  if favoured then
    if mode == READ or verb == QUEUE and (favoured == '*' or favoured == client) then
      return -call('PTTL', turn) - 1
    end
    call('DEL', turn)
  end
  if mode == PLAIN then
    call('SET', lock, owner, 'PX', lease)
    return grant()
  elseif mode == MUTEX then
    call('HSET', lock, owner, 1)
  elseif mode == WRITE then
    call('HSET', lock, 'mode', 'write', owner .. ':write', 1)
  else
    call('HSET', lock, 'mode', 'read', owner, 1)
  end
  prolong(lock, timer)
  return grant()
end

local function tagged(lock)
  return string.find(lock, '{', 1, true) and lock or '{' .. lock .. '}'
end

-- Returns how many listen. A user who may not publish leaves the waiters to their timers.
local function publish(channel, lock, message)
  return tonumber(redis.pcall('PUBLISH', channel .. tagged(lock), message)) or 0
end

local function tell_java(channel, lock, message)
  local sharded = is_cluster and redis.pcall('SPUBLISH', channel .. tagged(lock), message)
  return publish(channel, lock, message) + (tonumber(sharded) or 0)
end

local function wake(mode, lock)
  if mode == PLAIN then return publish('seawall:waiting:', lock, 1) end
  if mode == MUTEX then return tell_java('redisson_lock__channel:', lock, 0) end
  -- In Java, 1 wakes all threads that are parked, and 0 also one that is about to park.
  tell_java('redisson_rwlock:', lock, 1)
  return tell_java('redisson_rwlock:', lock, 0)
end

local function release_mutex(mode, lock, turn, listens)
  call('DEL', lock)
  local listeners = wake(mode, lock)
  if turn and listeners > listens then
    -- Seawall's clients listen here as well, so any others are Java's, which are slower to wake.
    local ours = mode == PLAIN and listeners or publish('seawall:waiting:', lock, '')
    call('SET', turn, listeners > ours and '*' or client, 'PX', STAND_BACK_MS)
  end
end

-- Forgets dead readers, and returns how long the others hold the lock, or nil if for a good while.
-- As in Java, their timers cannot be declared, but share the lock's slot.
local function longest_read(lock)
  local fields, longest = call('HGETALL', lock), 0
  for i = 1, #fields, 2 do
    if fields[i] ~= 'mode' then
      local left = 0
      for hold = 1, tonumber(fields[i + 1]) or 0 do
        left = math.max(left, call('PTTL', tagged(lock) .. ':' .. fields[i] .. ':rwlock_timeout:' .. hold) + 1)
      end
      if left > lease / 2 then return end
      if left == 0 then call('HDEL', lock, fields[i]) end
      longest = math.max(longest, left)
    end
  end
  return longest
end

local function release_share(mode, lock, timer, owner)
  call('HDEL', lock, owner, owner .. ':write')
  if timer then call('DEL', timer) end
  local left = longest_read(lock)
  if left == 0 then
    call('DEL', lock)
    wake(mode, lock)
  elseif left then
    call('PEXPIRE', lock, left)
  end
end

local replies, at = {}, 1
for i = 1, #orders / 3 do
  local verb, mode, listens = string.byte(orders, i * 3 - 2, i * 3)
  local lock, turn, timer = KEYS[at], KEYS[at + 1], mode == READ and KEYS[at + 2]
  local owner = client .. ARGV[i + 5]
  at, turn = at + (timer and 3 or 2), turn ~= lock and turn

  if verb == QUEUE or verb == TRY then
    replies[i] = acquire(verb, mode, lock, turn, timer, owner)
  elseif not holds(mode, lock, owner) then
    if verb == RELEASE and mode ~= READ and turn and call('GET', turn) == owner then
      call('DEL', turn)
      wake(mode, lock)
    end
    replies[i] = 0
  else
    if verb == RELEASE and (mode == PLAIN or mode == MUTEX) then
      release_mutex(mode, lock, turn, listens == YES and 1 or 0)
    elseif verb == RELEASE then
      release_share(mode, lock, timer, owner)
    else
      if verb == DOWNGRADE then
        call('HDEL', lock, owner .. ':write')
        call('HSET', lock, 'mode', 'read', owner, 1)
        wake(mode, lock)
      end
      prolong(lock, timer)
    end
    replies[i] = 1
  end
end
return replies
