-- A part of each script that adds to the log or to its members. Follows head.lua.

-- How long a witness or a replica is remembered after it was last seen. It must be longer than the
-- age of the oldest copy that carry_over.rs accepts.
local MEMORY_MS = 45000
-- A member that last synced at or before this time has surely run out of trust.
local lapsed_ms = now_ms - 1050

-- Forgets the members whose trust has ended, and returns whether any is still a witness. It always
-- begins with a deletion, after which a full server lets the script go on writing.
local function sweep()
  local gone = redis.call('ZRANGEBYSCORE', expiries, '-inf', now_ms)
  redis.call('ZREMRANGEBYSCORE', expiries, '-inf', now_ms)
  for _, member in ipairs(gone) do
    redis.call('ZREM', acks, member)
  end

  local oldest = redis.call('ZRANGE', witnesses, 0, 0, 'WITHSCORES')
  if #oldest == 0 then
    -- A replica may list members that this server has lost track of, so one name stands for them.
    redis.call('ZADD', witnesses, 'inf', '', lapsed_ms, 'unknown')
    return true
  elseif oldest[1] == '' or tonumber(oldest[2]) > lapsed_ms then
    return false
  end
  redis.call('ZREMRANGEBYSCORE', witnesses, '-inf', now_ms - MEMORY_MS)
  return true
end

-- How many replicas may have a copy that could be carried over, or -1 if no member has said.
local function count_replicas()
  local count, counted = unpack(redis.call('HMGET', replicas, 'count', 'counted'))
  return not count and -1 or now_ms - counted > MEMORY_MS and 0 or tonumber(count)
end

