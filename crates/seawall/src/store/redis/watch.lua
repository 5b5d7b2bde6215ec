-- Watches the tags of entries that are about to be stored. Follows head.lua, epoch.lua and watched.lua.
--
-- ARGV  run id, how many ms the entries are kept, then the tags
-- Gives nothing. Sent twice, it only watches them a little longer.

local MOST_WATCHED = 4000000
local keep = tonumber(ARGV[2])

-- This write comes first, so that a full server refuses the script.
redis.call('ZADD', watched_expiries, 'inf', 'probe')
redis.call('ZREM', watched_expiries, 'probe')
if not is_watching or redis.call('EXISTS', watched_expiries) == 0 then
  -- They can be large, and UNLINK frees them in the background. A user may lack the right to it.
  if type(redis.pcall('UNLINK', watched, watched_expiries)) ~= 'number' then
    redis.call('DEL', watched, watched_expiries)
  end
  redis.call('HSET', watched, 'at', watched_is_at())
  redis.call('ZADD', watched_expiries, 'inf', '')
end

-- Each call removes more expired tags than it can add.
local expired = redis.call('ZRANGEBYSCORE', watched_expiries, '-inf', now_ms, 'LIMIT', 0, #ARGV + 100)
if #expired > 0 then
  redis.call('HDEL', watched, unpack(expired))
  redis.call('ZREM', watched_expiries, unpack(expired))
end

local has_room = redis.call('ZCARD', watched_expiries) < MOST_WATCHED
for i = 3, #ARGV do
  local tag = ARGV[i]
  local expiry = redis.call('ZSCORE', watched_expiries, tag)
  if expiry or has_room or #tag <= 15 then
    if not redis.call('HGET', watched, tag) then
      redis.call('HSET', watched, tag, unchanged_since(tag))
    end
    if tonumber(expiry or 0) < now_ms + keep then
      redis.call('ZADD', watched_expiries, now_ms + keep, tag)
    end
  end
end

for _, key in ipairs({watched, watched_expiries}) do
  if redis.call('PTTL', key) < keep then
    redis.call('PEXPIRE', key, ARGV[2])
  end
end
