-- The start of every script on the log: reads its head, and begins a new epoch if the server is
-- another one or any part of the log is missing.
--
-- KEYS  head      hash: format, run, epoch, position, bytes, floor, hinted
--       changes   list; the last one stands at `position`
--       expiries  sorted set: member, by the time in ms when its trust has surely ended
--       acks      sorted set: member, by the position that it has applied
--       writers   sorted set: 'inbox|position' of each append that waits for the members
--       clears    hash: cache to the position of its last clear
--       tags      sorted set: tag, by the position of its last invalidation
-- ARGV  the server's run id
--
-- An empty part would not exist, so each has a placeholder: '' with the highest score.

local head, changes, expiries, acks, writers, clears, tags = unpack(KEYS, 1, 7)
local FORMAT = '1'

local time = redis.call('TIME')
local now_us = time[1] .. string.format('%06d', time[2])
local now_ms = math.floor(now_us / 1000)

local format, run, epoch, position, floor =
  unpack(redis.call('HMGET', head, 'format', 'run', 'epoch', 'position', 'floor'))
if format and format ~= FORMAT then
  return redis.error_reply('ERR the log has format ' .. format .. '; upgrade Seawall')
end

-- Unlike EXISTS, TOUCH counts as a use, or `allkeys-lru` would evict the quiet parts first.
if run ~= ARGV[1] or redis.call('TOUCH', changes, expiries, acks, clears, tags) < 5 then
  epoch, position, floor = now_us, 0, 0
  redis.call('DEL', unpack(KEYS, 1, 7))
  redis.call('HSET', head, 'format', FORMAT, 'run', ARGV[1], 'epoch', epoch,
    'position', 0, 'bytes', 0, 'floor', 0, 'hinted', 0)
  redis.call('RPUSH', changes, '')
  redis.call('HSET', clears, '', 0)
  for _, set in ipairs({expiries, acks, tags}) do
    redis.call('ZADD', set, 'inf', '')
  end
end
position = tonumber(position)

-- Forgets the members whose trust has ended. It always begins with a deletion, after which a full
-- server lets the script go on writing.
local function sweep()
  local gone = redis.call('ZRANGEBYSCORE', expiries, '-inf', now_ms)
  redis.call('ZREMRANGEBYSCORE', expiries, '-inf', now_ms)
  for _, member in ipairs(gone) do
    redis.call('ZREM', acks, member)
  end
end

