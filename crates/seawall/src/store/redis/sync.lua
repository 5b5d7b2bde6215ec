-- Renews a member, records what it has applied, and gives it what it lacks.
-- Follows head.lua, epoch.lua, sweep.lua and notify.lua.
--
-- ARGV  run id, member, its epoch, its position, '1' to replay a new epoch from its start, how many
--       ms the membership lasts, the id of this primary, how many replicas are online, how many
--       are known, '1' if the servers allow a carry-over, '1' if there are several shards
-- Gives {{epoch, position, time in µs, missed deletions}, clears, continuity, changes, members, 1 if a
-- witness has lapsed, 1 if the caller is to write the shards' markers and repair them}.
--
-- A late copy can only extend the membership, so that writers wait longer.

local MARK_EVERY_MS = 1000

local member, applied = ARGV[2], tonumber(ARGV[4])
local fork, resumed, can_carry, marked =
  unpack(redis.call('HMGET', head, 'fork', 'resumed', 'can_carry', 'marked'))

local continuity = 'unbroken'
if ARGV[3] ~= epoch then
  continuity, applied = ARGV[5] == '1' and 'epoch' or 'gap', 0
elseif applied > position then
  -- The member comes from this server's successor.
  continuity, applied = 'gap', 0
elseif resumed and applied < tonumber(resumed) then
  -- What the member applied past the fork may be in the log under other positions, or not at all.
  continuity, applied = 'carried', math.min(applied, tonumber(fork)) + resumed - fork
end

-- Redis 6.0 has no `ZADD GT`.
local function raise(set, score)
  if tonumber(redis.call('ZSCORE', set, member) or -1) < score then
    redis.call('ZADD', set, score, member)
  end
end

local has_lapsed = sweep()
-- The member may still have a longer trust from an earlier sync.
raise(expiries, now_ms + ARGV[6])
-- Its own append may have overtaken this call, and counts as acknowledged.
raise(acks, applied)
redis.call('ZADD', witnesses, now_ms, member)
notify_writers(acks, writers, epoch)

-- A replica that has left may still be promoted, so the count falls only after a while.
local online, count = tonumber(ARGV[8]), count_replicas()
local is_new_primary = redis.call('HGET', replicas, 'primary') ~= ARGV[7]
if is_new_primary or online >= count then
  -- A new primary was one of the replicas.
  count = math.max(online, count < 0 and tonumber(ARGV[9]) or count - 1)
  redis.call('HSET', replicas, 'count', count, 'counted', now_ms, 'primary', ARGV[7])
end
if ARGV[10] == '1' and not can_carry then
  redis.call('HSET', head, 'can_carry', 1)
end
local should_mark = ARGV[11] == '1' and math.abs(now_ms - (marked or 0)) >= MARK_EVERY_MS
if should_mark then
  redis.call('HSET', head, 'marked', now_ms)
  -- An epoch that Seawall 0.1 began lacks this field.
  if callers_run ~= 'partial' then
    redis.call('HSET', head, 'primaries', callers_primaries)
  end
end

local lacking, all_clears = continuity ~= 'gap' and changes_after(applied), {}
if not lacking then
  continuity, all_clears = 'gap', redis.call('HGETALL', clears)
end
return {{epoch, position, now_us, missed or ''}, all_clears, continuity, lacking or '',
  redis.call('ZCARD', expiries) - 1, has_lapsed and 1 or 0, should_mark and 1 or 0}
