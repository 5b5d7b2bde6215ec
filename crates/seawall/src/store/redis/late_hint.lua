-- Sends the hint that an append had to hold back, unless a later append has sent it.
-- Follows head.lua and hint.lua.
--
-- ARGV  run id, the channel for hints, the position after that append
-- Gives nothing. Sent twice, it finds the hint sent.

local hinted_to = tonumber(redis.call('HGET', head, 'hinted_to'))
if is_run(ARGV[1]) and hinted_to and hinted_to < tonumber(ARGV[3]) then
  -- A full server lets a script go on writing once it has begun with a deletion.
  redis.call('HDEL', head, 'hinted_to')
  publish_hint(ARGV[2], hinted_to, '')
end
