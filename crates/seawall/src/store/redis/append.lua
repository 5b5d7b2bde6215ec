-- Appends changes, records their clears and tags, and hints to the members.
-- Follows head.lua, epoch.lua or carry_over.lua, watched.lua, sweep.lua, hint.lua and missed.lua.
--
-- KEYS  after those of head.lua: for each change, the list of keys added to its cache's gate
-- ARGV  run id, the channel for hints, the writer's inbox, the most members that are hinted at
--       every time, µs between hints for each member past that, '1' if the writer will wait, and the
--       missed slots; then for each change: its bytes, 'keys', 'clear' or 'tags', its cache, its tags
--       in one string, the tag of its whole cache, and in one string the tags of what depends on it.
--       The missed slots are those in which the caller could not delete, as 'FIRST-LAST:EARLIER ' for
--       each range. It may have missed that many changes before these too, or cannot be repaired if
--       EARLIER is empty.
-- Gives {epoch, position, the age of the member list in ms, members, ms until the last one's expiry
-- or 0 if there is none to wait for, µs after which the caller is to run late_hint.lua or 0,
-- count_replicas(), 1 if a witness has lapsed}.
--
-- Sent twice, it invalidates twice.

local MOST_CHANGES, MOST_BYTES = 16384, 4 * 1024 * 1024
local MOST_TAGS, MOST_ADDED_BYTES = 32768, 4 * 1024 * 1024

local has_lapsed, before = sweep(), position
local hinted, hinted_to, appended_to, carried =
  unpack(redis.call('HMGET', head, 'hinted', 'hinted_to', 'appended', 'carried'))
-- Seawall 0.1 moves the position without this field. vouch.lua needs to know of it.
if tonumber(appended_to or 0) ~= position then
  redis.call('HSET', head, 'foreign', now_ms)
end

local inbox = ARGV[3]
-- A writer applies its own changes before its callers go on, so it need not acknowledge them.
-- After a clear, a tag or a missed deletion it must: its next loads have to carry the new position.
local is_in_step = ARGV[7] == '' and tonumber(redis.call('ZSCORE', acks, inbox)) == position

local function invalidate_tags(list)
  for tag in string.gmatch(list, '%d+') do
    redis.call('ZADD', tags, position, tag)
    if is_watching and redis.call('HDEL', watched, tag) == 1 then
      redis.call('ZREM', watched_expiries, tag)
    end
  end
end

local appended, length, at = {}, 0, 8
for i = 12, #KEYS do
  local change, kind, cache, own_tags, whole_cache, dependency_tags = unpack(ARGV, at, at + 5)
  position = position + 1
  length = redis.call('RPUSH', changes, change)
  appended[#appended + 1] = change
  is_in_step = is_in_step and kind == 'keys'

  if kind == 'clear' then
    redis.call('HSET', clears, cache, position)
  elseif kind == 'keys' and redis.call('EXISTS', KEYS[i]) == 1 then
    if redis.call('APPEND', KEYS[i], change) > MOST_ADDED_BYTES then
      redis.call('DEL', KEYS[i])
    end
  end
  invalidate_tags(own_tags)
  if is_watching and redis.call('HGET', watched, whole_cache) then
    invalidate_tags(dependency_tags)
  end
  at = at + 6
end
if is_watching then
  redis.call('HSET', watched, 'at', watched_is_at())
end
appended = table.concat(appended)

if ARGV[7] ~= '' then
  local records = read_missed()
  for slots, earlier in string.gmatch(ARGV[7], '(%S+):(%d*)') do
    local after = earlier ~= '' and before - earlier or nil
    add_missed(records, {slots = slots, after = after, through = position})
  end
  write_missed(records)
  redis.call('HSET', head, 'missed_at', position, 'run', NOT_FOR_0_1 .. run)
end

local bytes = redis.call('HINCRBY', head, 'bytes', #appended)
while length > MOST_CHANGES or bytes > MOST_BYTES do
  bytes, length = bytes - #redis.call('LPOP', changes), length - 1
end

-- A forgotten tag raises the floor: every tag that is not watched may have changed then.
local excess = redis.call('ZCARD', tags) - 1 - MOST_TAGS
if excess > 0 then
  local forgotten = redis.call('ZPOPMIN', tags, excess)
  floor = forgotten[#forgotten]
end
redis.call('HSET', head, 'position', position, 'appended', position, 'bytes', bytes, 'floor', floor)
if is_in_step then
  redis.call('ZADD', acks, position, inbox)
end

-- A large fleet gets one hint for all the appends of a pause. The first of those sees to it.
local members, hint_in = redis.call('ZCARD', expiries) - 1, 0
local pause_left = math.max(members - ARGV[4], 0) * ARGV[5] - math.abs(now_us - hinted)
hinted_to = tonumber(hinted_to) or before
if members > 0 and pause_left <= 0 then
  publish_hint(ARGV[2], hinted_to, is_in_step and string.sub(inbox, -16) or '')
elseif members == 0 then
  redis.call('HSET', head, 'hinted_to', position)
elseif hinted_to == before then
  redis.call('HSET', head, 'hinted_to', before)
  hint_in = pause_left
end

local members_last = 0
if members > (is_in_step and 1 or 0) then
  members_last = redis.call('ZRANGE', expiries, -2, -2, 'WITHSCORES')[2] - now_ms
  if ARGV[6] == '1' then
    redis.call('ZADD', writers, position, string.format('%s|%d', inbox, position))
  end
end
local age_ms = math.max(math.floor((now_us - (carried or epoch)) / 1000), 0)
return {epoch, position, age_ms, members, members_last, hint_in, count_replicas(), has_lapsed and 1 or 0}
