-- The start of every script on the log: names its parts, and reads its head.
--
-- KEYS  head       hash, with the fields below
--       changes    list; the last one stands at `position`
--       expiries   sorted set: member, by the time in ms when its trust has surely ended
--       acks       sorted set: member, by the position that it has applied
--       writers    sorted set: 'inbox|position' of each append that waits for the members
--       clears     hash: cache to the position of its last clear
--       tags       sorted set: tag, by the position of its last invalidation
--       the two keys of watched.lua
--       witnesses  sorted set: each member that a replica may still list, by its last sync in ms
--       replicas   hash: count (how many may have a recent copy), counted (when, in ms), primary
-- ARGV  the server's run id
--
-- An empty part would not exist, so each has a placeholder: '' with the highest score.
--
-- The head's fields are:
--   format, epoch, position, bytes, floor
--   run                  the run id of the servers that the epoch is valid on
--   hinted, hinted_to    when the last hint was sent in µs, and the position that it reached
--   appended, foreign    the position after the last append that is not by Seawall 0.1, and when
--                        one that is was last noticed, in ms
--   marked               when a member was last told to write the shards' markers, in ms
--   can_carry            set once a member has found that the servers allow a carry-over
--   pending, declined    since when the log waits for a witness, and how many cannot be one
--   carried, previous    when it was last carried over in µs, and from which run
--   fork, resumed        its position just before that, and just after

local head, changes, expiries, acks, writers, clears, tags = unpack(KEYS, 1, 7)
local witnesses, replicas = KEYS[10], KEYS[11]
local FORMAT = '1'
-- Seawall 0.1 cannot follow a carry-over. This prefix makes it take the run for another one, so
-- that it begins a new epoch as it would have anyway.
local CARRIED = 'carried:'

local time = redis.call('TIME')
local now_us = time[1] .. string.format('%06d', time[2])
local now_ms = math.floor(now_us / 1000)

local format, run, epoch, position, floor, pending =
  unpack(redis.call('HMGET', head, 'format', 'run', 'epoch', 'position', 'floor', 'pending'))
if format and format ~= FORMAT then
  return redis.error_reply('ERR the log has format ' .. format .. '; upgrade Seawall')
end
position = tonumber(position)

local function is_run(id)
  return run == id or run == CARRIED .. id
end

-- Unlike EXISTS, TOUCH counts as a use, or `allkeys-lru` would evict the quiet parts first.
local is_whole = redis.call('TOUCH', changes, expiries, acks, clears, tags) == 5

-- Whether the caller has yet to learn of the last carry-over. The time is limited, because a run id
-- comes back when a shard is added and removed again.
local function is_callers_run_replaced()
  local previous, carried = unpack(redis.call('HMGET', head, 'previous', 'carried'))
  return previous == ARGV[1] and math.abs(now_us - carried) < 5000000
end

local function refuse_for_now()
  return redis.error_reply('CARRYOVER the log is moving to a new primary')
end

-- A full server lets a script go on writing once it has begun with a deletion.
local function start_pending()
  redis.call('HDEL', head, 'pending')
  redis.call('HSET', head, 'pending', now_ms)
end

