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
-- ARGV  first the run id, which names the caller's servers. On a cluster a short id of each primary
--       follows it in the same argument, after a space each. A caller that cannot reach all primaries
--       has the word 'partial' in place of the id.
--
-- An empty part would not exist, so each has a placeholder: '' with the highest score.
--
-- The head's fields are:
--   format, epoch, position, bytes, floor
--   run                  the run id of the servers that the epoch is valid on
--   primaries            on a cluster, the short ids of those servers
--   hinted, hinted_to    when the last hint was sent in µs, and the position that it reached
--   appended, foreign    the position after the last append that is not by Seawall 0.1, and when
--                        one that is was last noticed, in ms
--   marked               when a member was last told to write the shards' markers, in ms
--   can_carry            set once a member has found that the servers allow a carry-over
--   pending, declined    since when the log waits for a witness, and how many cannot be one
--   carried, previous    when it was last carried over in µs, and the latest runs that it has left
--   fork, resumed        its position just before that, and just after
--   missed, missed_at    the records of missed.lua, and the position of the last change that added one
--   repaired             when a repair last removed one, in µs

local head, changes, expiries, acks, writers, clears, tags = unpack(KEYS, 1, 7)
local witnesses, replicas = KEYS[10], KEYS[11]
local FORMAT = '1'
-- Seawall 0.1 knows neither of carry-overs nor of missed deletions. After either, the field `run` has
-- this prefix. 0.1 then takes the run for another one, and begins a new epoch.
local NOT_FOR_0_1 = '0.2:'

local time = redis.call('TIME')
local now_us = time[1] .. string.format('%06d', time[2])
local now_ms = math.floor(now_us / 1000)

local format, run, run_primaries, epoch, position, floor, pending, missed = unpack(redis.call(
  'HMGET', head, 'format', 'run', 'primaries', 'epoch', 'position', 'floor', 'pending', 'missed'))
if format and format ~= FORMAT then
  return redis.error_reply('ERR the log has format ' .. format .. '; upgrade Seawall')
end
position = tonumber(position)
if run and string.sub(run, 1, #NOT_FOR_0_1) == NOT_FOR_0_1 then
  run = string.sub(run, #NOT_FOR_0_1 + 1)
end

local function split_run(run_and_primaries)
  return string.match(run_and_primaries, '^(%S*)(.*)$')
end
local callers_run, callers_primaries = split_run(ARGV[1])

-- A caller that lacks some primaries is in a run if each of its others is. It reads nothing from those
-- that it lacks, and records the deletions that it cannot make there.
local function is_in(run_and_primaries, id, primaries)
  local own_id, reached = split_run(run_and_primaries)
  if own_id ~= 'partial' then
    return own_id == id
  end
  for primary in string.gmatch(reached, '%S+') do
    if not string.find(primaries or '', primary, 1, true) then
      return false
    end
  end
  return true
end

local function is_run(run_and_primaries)
  return is_in(run_and_primaries, run, run_primaries)
end

-- The changes after a position in one string, or nil if the log no longer has them all.
local function changes_after(earlier)
  local count = position - earlier
  if count <= 0 then
    return ''
  elseif count <= redis.call('LLEN', changes) then
    return table.concat(redis.call('LRANGE', changes, -count, -1))
  end
end

-- Unlike EXISTS, TOUCH counts as a use, or `allkeys-lru` would evict the quiet parts first.
local is_whole = redis.call('TOUCH', changes, expiries, acks, clears, tags) == 5

-- The runs that the log has just left, the latest first. The time is limited, because a run id comes
-- back when a shard is added and removed again.
local function previous_runs()
  local previous, carried = unpack(redis.call('HMGET', head, 'previous', 'carried'))
  return previous and math.abs(now_us - carried) < 5000000 and previous or ''
end

-- Whether the caller has yet to learn of a carry-over.
local function is_callers_run_replaced()
  for previous in string.gmatch(is_run(ARGV[1]) and '' or previous_runs(), '[^,]+') do
    local id, primaries = split_run(previous)
    if is_in(ARGV[1], id, primaries) then
      return true
    end
  end
  return false
end

local function refuse_for_now()
  return redis.error_reply('CARRYOVER the log is moving to a new primary')
end

-- A full server lets a script go on writing once it has begun with a deletion.
local function start_pending()
  redis.call('HDEL', head, 'pending')
  redis.call('HSET', head, 'pending', now_ms)
end

