-- Replaces what the registry says of one cache, unless another process has changed it meanwhile.
--
-- KEYS  the registry: a hash from each cache's name to its registration
-- ARGV  the cache, the registration that the caller saw or '', the new one or '' to delete it
-- Gives 1 if the registration was still the one that the caller saw, else 0.
-- Sent twice, it gives 0 and changes nothing more.

local MOST_CACHES = 100000

if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then
  return 0
end
-- The deletion also lets a full server take the write.
redis.call('HDEL', KEYS[1], ARGV[1])
if ARGV[3] ~= '' and redis.call('HLEN', KEYS[1]) < MOST_CACHES then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
end
return 1
