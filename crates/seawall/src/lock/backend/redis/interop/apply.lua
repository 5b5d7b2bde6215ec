-- Applies a batch of one client's operations to locks in Redisson's layout or the plain one.
--
-- KEYS       for each operation: the lock; its priority key, or the lock again if it can have none;
--            and in the mode READ the reader's timer
-- ARGV[1]    the lease in milliseconds
-- ARGV[2]    the prefix of this client's owner names
-- ARGV[3]    three letters for each operation: action, mode, and 1 if this client subscribes to the lock
-- ARGV[4]    1 on a cluster, where Redisson subscribes to shard channels
-- ARGV[5]    the milliseconds for which grants are paused
-- ARGV[6..]  each operation's serial, which completes its owner name
-- Returns    for QUEUE and TRY: the grant, which is the time in microseconds; minus the milliseconds
--            to wait; nil if the key has another type; or {} if only the pause refuses a TRY.
--            For the others, 1 if the owner held the lock.
--
-- These layouts have no queue. To keep one client from starving the others, a short-lived priority key
-- makes Seawall's clients yield. Its value is the client that has just had the mutex and must yield,
-- or '*' if all of Seawall's clients must, or the owner name of a waiting writer to whom readers yield.
--
-- Sending it twice is safe, because claims are found by their owner: a second QUEUE only renews.

local QUEUE, TRY, RELEASE, DOWNGRADE = string.byte('qtxd', 1, 4)
local PLAIN, MUTEX, WRITE, READ, YES = string.byte('pmwr1', 1, 5)
local YIELD_MS, WRITER_WAITS_MS = 5, 1500
local call = redis.call

local lease, client, letters, is_cluster = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == '1'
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

local function extend(lock, timer)
  -- Another reader may need the lock for longer.
  if not timer or call('PTTL', lock) < tonumber(lease) then call('PEXPIRE', lock, lease) end
  if timer then call('SET', timer, 1, 'PX', lease) end
end

local function acquire(action, mode, lock, priority_key, timer, owner)
  local left = call('PTTL', lock)
  if left ~= -2 then
    local is_ours = holds(mode, lock, owner)
    if is_ours == nil then return false end
    if is_ours then
      extend(lock, timer)
      return grant()
    end
    if mode ~= READ or call('HGET', lock, 'mode') ~= 'read' then
      if action == QUEUE and priority_key and (mode == WRITE or mode == MUTEX and call('HGET', lock, 'mode')) then
        call('SET', priority_key, owner, 'PX', WRITER_WAITS_MS)
      end
      return left < 0 and -lease or -left - 1
    end
  end

  if ARGV[5] ~= '0' then return action == TRY and {} or -ARGV[5] end
  local priority = priority_key and call('GET', priority_key)
  if priority then
    if mode == READ or action == QUEUE and (priority == '*' or priority == client) then
      return -call('PTTL', priority_key) - 1
    end
    call('DEL', priority_key)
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
  extend(lock, timer)
  return grant()
end

local function tagged(lock)
  return string.find(lock, '{', 1, true) and lock or '{' .. lock .. '}'
end

-- Returns the number of subscribers. If the user may not publish, waiters fall back on their timers.
local function publish(channel, lock, message)
  return tonumber(redis.pcall('PUBLISH', channel .. tagged(lock), message)) or 0
end

local function publish_to_redisson(channel, lock, message)
  local sharded = is_cluster and redis.pcall('SPUBLISH', channel .. tagged(lock), message)
  return publish(channel, lock, message) + (tonumber(sharded) or 0)
end

local function wake(mode, lock)
  if mode == PLAIN then return publish('seawall:waiting:', lock, 1) end
  if mode == MUTEX then return publish_to_redisson('redisson_lock__channel:', lock, 0) end
  -- In Redisson, 1 wakes all threads that are parked, and 0 also one that is about to park.
  publish_to_redisson('redisson_rwlock:', lock, 1)
  return publish_to_redisson('redisson_rwlock:', lock, 0)
end

local function release_mutex(mode, lock, priority_key, is_subscribed)
  call('DEL', lock)
  local subscribers = wake(mode, lock)
  if priority_key and subscribers > is_subscribed then
    -- Only Seawall's clients subscribe to this second channel. Any other subscribers are Redisson's,
    -- which are slower to wake, so all of Seawall's clients yield to them.
    local ours = mode == PLAIN and subscribers or publish('seawall:waiting:', lock, '')
    call('SET', priority_key, subscribers > ours and '*' or client, 'PX', YIELD_MS)
  end
end

-- Removes expired readers, and returns how long the others hold the lock, or nil if that is over half
-- a lease. As in Redisson, their timer keys cannot be declared in KEYS, but they share the lock's slot.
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

local function release_rwlock(mode, lock, timer, owner)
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
for i = 1, #letters / 3 do
  local action, mode, is_subscribed = string.byte(letters, i * 3 - 2, i * 3)
  local lock, priority_key, timer = KEYS[at], KEYS[at + 1], mode == READ and KEYS[at + 2]
  local owner = client .. ARGV[i + 5]
  at, priority_key = at + (timer and 3 or 2), priority_key ~= lock and priority_key

  if action == QUEUE or action == TRY then
    replies[i] = acquire(action, mode, lock, priority_key, timer, owner)
  elseif not holds(mode, lock, owner) then
    if action == RELEASE and mode ~= READ and priority_key and call('GET', priority_key) == owner then
      call('DEL', priority_key)
      wake(mode, lock)
    end
    replies[i] = 0
  else
    if action == RELEASE and (mode == PLAIN or mode == MUTEX) then
      release_mutex(mode, lock, priority_key, is_subscribed == YES and 1 or 0)
    elseif action == RELEASE then
      release_rwlock(mode, lock, timer, owner)
    else
      if action == DOWNGRADE then
        call('HDEL', lock, owner .. ':write')
        call('HSET', lock, 'mode', 'read', owner, 1)
        wake(mode, lock)
      end
      extend(lock, timer)
    end
    replies[i] = 1
  end
end
return replies
