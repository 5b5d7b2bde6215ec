-- Ends a membership, so that no writer waits for it. Follows head.lua and notify.lua.
--
-- ARGV  run id, member
-- Gives nothing. A member that has left never returns, so a second copy changes nothing.

redis.call('ZREM', expiries, ARGV[2])
redis.call('ZREM', acks, ARGV[2])
notify_writers(acks, writers, epoch)
