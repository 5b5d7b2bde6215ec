-- Checks whether a member can carry this copy of the log over to the caller's run. If it can, the
-- log refuses all other calls from now on, so that its position stands still. Follows head.lua.
--
-- ARGV  run id, member, the run id of its last sync, its epoch, the earliest time in ms on that
--       run's clock at which this copy must have heard from it, the id of the log's primary in
--       that run or '' if it is still the same, the lowest marker of the replaced shards or ''
-- Gives {1 if it can, the position, 1 if the log still has the changes after the marker, those changes}.
-- Sent twice, it gives the same answer.

local FOREIGN_MEMORY_MS = 600000
local member, old_primary, marker = ARGV[2], ARGV[6], tonumber(ARGV[7])
local CANNOT = {0, 0, 0, ''}

if is_whole and is_callers_run_replaced() then
  return refuse_for_now()
elseif not is_whole or is_run(ARGV[1]) or not is_run(ARGV[3]) or epoch ~= ARGV[4] then
  return CANNOT
end

-- The writers of Seawall 0.1 don't make sure that a change reaches the replicas or the witnesses.
local function is_used_by_old_release()
  local appended, foreign = unpack(redis.call('HMGET', head, 'appended', 'foreign'))
  for _, listed in ipairs(redis.call('ZRANGE', expiries, 0, -2)) do
    if not redis.call('ZSCORE', witnesses, listed) then
      return true
    end
  end
  return tonumber(appended or 0) ~= position or now_ms - (foreign or 0) < FOREIGN_MEMORY_MS
end

local is_listed = redis.call('ZSCORE', expiries, member)
local is_recent = tonumber(redis.call('ZSCORE', witnesses, member) or 0) >= tonumber(ARGV[5])
-- Writers wait only for replicas that have been counted.
local count, primary = unpack(redis.call('HMGET', replicas, 'count', 'primary'))
local was_counted = old_primary == '' or primary == old_primary and tonumber(count) > 0

if not (is_listed and is_recent and was_counted) or is_used_by_old_release() then
  return CANNOT
end
start_pending()
local after_marker = changes_after(marker or position)
return {1, position, after_marker and 1 or 0, after_marker or ''}
