-- Tells a reader where the log ends, and when a cache and some tags were last invalidated.
-- Follows head.lua, epoch.lua and watched.lua.
--
-- ARGV  run id, cache, then tags
-- Gives {{epoch, position, time in µs, missed deletions}, the position of the cache's last clear, for
-- each tag the position since which it has not been invalidated, when a shard was last repaired in µs}.
-- It changes nothing.

local since = is_watching and #ARGV > 2 and redis.call('HMGET', watched, unpack(ARGV, 3)) or {}
for i = 1, #ARGV - 2 do
  since[i] = since[i] or unchanged_since(ARGV[i + 2])
end

-- The name '*' stands for all caches.
local own, all = unpack(redis.call('HMGET', clears, ARGV[2], '*'))
local repaired = missed and redis.call('HGET', head, 'repaired') or 0
return {{epoch, position, now_us, missed or ''}, math.max(tonumber(own or 0), tonumber(all or 0)), since, repaired}
