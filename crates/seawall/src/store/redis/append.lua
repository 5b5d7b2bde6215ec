-- Appends changes, keeps their marks, and hints to the members. Follows head.lua.
--
-- KEYS  after the log's: for each change, the list of keys added to its cache's gate
-- ARGV  run id, the channel for hints, the writer's inbox or '' if it won't wait, the most members
--       that are hinted at every time, µs between hints for each member past that; then for each
--       change: its bytes, 'keys', 'clear' or 'tags', its cache, the count of its tags, the tags
-- Gives {epoch, position, the epoch's age in ms, ms until the last member's expiry}.
--
-- Sent twice, it invalidates twice.

local MOST_CHANGES, MOST_BYTES = 16384, 4 * 1024 * 1024
local MOST_TAGS, MOST_ADDED_BYTES = 32768, 4 * 1024 * 1024

sweep()

local appended, length, at = {}, 0, 6
for i = 8, #KEYS do
  local change, kind, cache, tag_count = unpack(ARGV, at, at + 3)
  position = position + 1
  length = redis.call('RPUSH', changes, change)
  appended[#appended + 1] = change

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

-- A large fleet that has just had a hint is about to sync again anyway.
local members = redis.call('ZCARD', expiries) - 1
local hint = members > 0
if members > tonumber(ARGV[4]) then
  hint = math.abs(now_us - redis.call('HGET', head, 'hinted')) >= members * ARGV[5]
  if hint then
    redis.call('HSET', head, 'hinted', now_us)
  end
end
if hint then
  -- Large changes are left to the sync. Valkey 9.1 mixes a message of 16 KiB up with this reply.
  local body = #appended <= 8192 and appended or ''
  redis.call('PUBLISH', ARGV[2], 'changes:' .. epoch .. ':' .. position .. ':' .. body)
end

local members_last = 0
if members > 0 then
  members_last = redis.call('ZRANGE', expiries, -2, -2, 'WITHSCORES')[2] - now_ms
  if ARGV[3] ~= '' then
    redis.call('ZADD', writers, position, ARGV[3] .. '|' .. position)
  end
end
return {epoch, position, math.max(math.floor((now_us - epoch) / 1000), 0), members_last}
