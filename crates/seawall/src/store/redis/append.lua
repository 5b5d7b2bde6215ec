-- Appends changes, keeps their marks, and hints to the members. Follows head.lua.
--
-- KEYS  after the log's: for each change, the list of keys added to its cache's gate
-- ARGV  run id, the channel for hints, the writer's inbox, the most members that are hinted at
--       every time, µs between hints for each member past that, '1' if the writer will wait; then
--       for each change: its bytes, 'keys', 'clear' or 'tags', its cache, the count of its tags,
--       the tags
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

local appended, length, at = {}, 0, 7
for i = 8, #KEYS do
  local change, kind, cache, tag_count = unpack(ARGV, at, at + 3)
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
  for j = 1, tag_count do
    redis.call('ZADD', tags, position, ARGV[at + 3 + j])
  end
  at = at + 4 + tag_count
end
appended = table.concat(appended)

local bytes = redis.call('HINCRBY', head, 'bytes', #appended)
while length > MOST_CHANGES or bytes > MOST_BYTES do
  bytes, length = bytes - #redis.call('LPOP', changes), length - 1
end

-- A forgotten tag raises the floor: every tagged entry from before it counts as invalidated.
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
