-- Makes the log and its epoch valid on the caller's run. Follows head.lua and watched.lua, and is
-- followed by append.lua, which adds the changes that this copy lacks.
--
-- ARGV  those of append.lua, then the previous run id and the position that vouch.lua gave
-- Sent twice, it finds the log carried over and fails.

-- The previous primary may have given out positions that this copy never heard of, and entries on
-- other shards may be stamped with them. So the positions go on from far beyond those.
local SKIPPED_POSITIONS = 2 ^ 24
local previous, fork = ARGV[#ARGV - 1], tonumber(ARGV[#ARGV])

if not (is_whole and pending and is_run(previous) and position == fork) then
  return refuse_for_now()
end

position = fork + SKIPPED_POSITIONS
redis.call('HDEL', head, 'pending', 'declined', 'marked')
redis.call('HSET', head, 'run', CARRIED .. ARGV[1], 'carried', now_us, 'previous', previous,
  'fork', fork, 'resumed', position, 'appended', position, 'hinted_to', position)

-- The expiries are on another server's clock, and may lack renewals. As in a new epoch, the members
-- join again, and writers wait until any trust from before has ended.
redis.call('DEL', expiries, acks, writers)
redis.call('ZADD', expiries, 'inf', '')
redis.call('ZADD', acks, 'inf', '')

