-- Tells whether every witness has applied a change. Follows head.lua, epoch.lua and sweep.lua.
--
-- ARGV  run id, the change's epoch, its position
-- Gives {1 if they have, 0 if not, or -1 if the epoch has ended; count_replicas(); the time in ms
-- up to which witnesses may be forgotten once this call has reached the replicas}.
-- Sent twice, it does the same again.

sweep()
-- A write gives the caller's WAIT something to wait for, which comes after all earlier writes.
redis.call('HSET', replicas, 'checked', now_us)

local verdict = ARGV[2] == epoch and 1 or -1
for _, witness in ipairs(redis.call('ZRANGE', witnesses, 0, -2)) do
  if verdict == 1 and tonumber(redis.call('ZSCORE', acks, witness) or -1) < tonumber(ARGV[3]) then
    verdict = 0
  end
end
return {verdict, count_replicas(), lapsed_ms}
