-- Puts one owner, who renews nothing, in the place of a lock's holders.
--
-- KEYS[1]  the lock
-- KEYS[2]  on Redisson's layout, if the lock has readers: the timer of the new owner
-- ARGV[1]  the new owner
-- ARGV[2]  1 on the plain layout
-- Returns  0 if the key has no TTL: it may be anybody's data, and is left alone
--
-- Sending it twice is safe: the second time replaces that owner with itself.

local lock, owner = KEYS[1], ARGV[1]
local left = redis.call('PTTL', lock)
if left < 0 then return left == -1 and 0 or 1 end
left = left + 1

if ARGV[2] == '1' then
  redis.call('SET', lock, owner, 'PX', left)
  return 1
end
local mode = redis.call('HGET', lock, 'mode')
redis.call('DEL', lock)
redis.call('HSET', lock, mode == 'write' and owner .. ':write' or owner, 1)
if mode then redis.call('HSET', lock, 'mode', mode) end
redis.call('PEXPIRE', lock, left)
if KEYS[2] then redis.call('SET', KEYS[2], 1, 'PX', left) end
return 1
