-- Renews a member, records what it has applied, and gives it what it lacks.
-- Follows head.lua and notify.lua.
--
-- ARGV  run id, member, its epoch, its position, '1' to replay a new epoch from its start,
--       how many ms the membership lasts
-- Gives {{epoch, position, time in µs}, clears, continuity, changes, members}.
--
-- A late copy can only lower the acknowledgement or extend the membership: writers wait longer.

local member, same_epoch = ARGV[2], ARGV[3] == epoch
local applied = same_epoch and math.min(tonumber(ARGV[4]), position) or 0

sweep()
redis.call('ZADD', expiries, now_ms + ARGV[6], member)
redis.call('ZADD', acks, applied, member)
notify_writers(acks, writers, epoch)

local view = {epoch, position, now_us}
local members = redis.call('ZCARD', expiries) - 1
local lacks = position - applied

if (same_epoch or ARGV[5] == '1') and (lacks == 0 or lacks <= redis.call('LLEN', changes)) then
  local missed = lacks > 0 and table.concat(redis.call('LRANGE', changes, -lacks, -1)) or ''
  return {view, {}, same_epoch and 'unbroken' or 'epoch', missed, members}
end

return {view, redis.call('HGETALL', clears), 'gap', '', members}
