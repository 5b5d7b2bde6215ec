-- Ends a membership, so that no writer waits for it. Follows head.lua, epoch.lua and notify.lua.
--
-- ARGV  run id, member
-- Gives nothing. A member that has left never returns, so a second copy changes nothing.

for _, set in ipairs({expiries, acks, witnesses}) do
  redis.call('ZREM', set, ARGV[2])
end
notify_writers(acks, writers, epoch)
