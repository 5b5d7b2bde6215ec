-- Appends changes, records their clears and tags, and hints to the members.
-- Follows head.lua and watched.lua.
--
-- KEYS  after those of watched.lua: for each change, the list of keys added to its cache's gate
-- ARGV  run id, the channel for hints, the writer's inbox, the most members that are hinted at
--       every time, µs between hints for each member past that, '1' if the writer will wait; then
--       for each change: its bytes, 'keys', 'clear' or 'tags', its cache, its tags in one string,
--       the tag of its whole cache, and in one string the tags of what depends on it
-- Gives {epoch, position, the epoch's age in ms, members, ms until the last one's expiry or 0 if
-- there is none to wait for}.
--
-- Sent twice, it invalidates twice.

local MOST_CHANGES, MOST_BYTES = 16384, 4 * 1024 * 1024
local MOST_TAGS, MOST_ADDED_BYTES = 32768, 4 * 1024 * 1024

sweep()

local inbox = ARGV[3]
-- A writer applies its own changes before its callers go on, so it need not acknowledge them.
-- After a clear or a tag it must: its next loads have to carry the new position.
local is_in_step = tonumber(redis.call('ZSCORE', acks, inbox)) == position

local function invalidate_tags(list)
  for tag in string.gmatch(list, '%d+') do
    redis.call('ZADD', tags, position, tag)
    if is_watching then
      redis.call('HDEL', watched, tag)
    end
  end
end

local appended, length, at = {}, 0, 7
for i = 10, #KEYS do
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
redis.call('HSET', head, 'position', position, 'bytes', bytes, 'floor', floor)
if is_in_step then
  redis.call('ZADD', acks, position, inbox)
end

-- A large fleet that has just had a hint is about to sync again anyway.
local members = redis.call('ZCARD', expiries) - 1
local hint, is_paced = members > 0, members > tonumber(ARGV[4])
if is_paced then
  hint = math.abs(now_us - redis.call('HGET', head, 'hinted')) >= members * ARGV[5]
  if hint then
    redis.call('HSET', head, 'hinted', now_us)
  end
end
if hint then
  -- Large changes are left to the sync. Valkey 9.1 mixes a message of 16 KiB up with this reply.
  local body = #appended <= 8192 and appended or ''
  -- Who has to answer: all with a sync, all but the member whose name ends so, or all.
  local answer = is_paced and 'sync' or is_in_step and string.sub(inbox, -16) or ''
  redis.call('PUBLISH', ARGV[2], 'changes:' .. epoch .. ',' .. answer .. ':' .. position .. ':' .. body)
end

local members_last = 0
if members > (is_in_step and 1 or 0) then
  members_last = redis.call('ZRANGE', expiries, -2, -2, 'WITHSCORES')[2] - now_ms
  if ARGV[6] == '1' then
    redis.call('ZADD', writers, position, inbox .. '|' .. position)
  end
end
return {epoch, position, math.max(math.floor((now_us - epoch) / 1000), 0), members, members_last}
