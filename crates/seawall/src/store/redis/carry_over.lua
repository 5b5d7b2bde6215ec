-- Makes the log and its epoch valid on the caller's run. Follows head.lua, watched.lua and
-- missed.lua, and is followed by append.lua, which adds the changes that this copy lacks.
--
-- ARGV  those of append.lua, then the previous run id, the position that vouch.lua gave, and the
--       position up to which every shard is known to have all deletions
-- Sent twice, it finds the log carried over and fails.

-- The previous primary may have given out positions that this copy never heard of, and entries on
-- other shards may be stamped with them. So the positions go on from far beyond those.
local SKIPPED_POSITIONS = 2 ^ 24
local previous, fork = ARGV[#ARGV - 2], tonumber(ARGV[#ARGV - 1])

if not (is_whole and pending and is_run(previous) and position == fork) then
  return refuse_for_now()
end

position = fork + SKIPPED_POSITIONS
redis.call('HDEL', head, 'pending', 'declined', 'marked')
redis.call('HSET', head, 'run', NOT_FOR_0_1 .. callers_run, 'primaries', callers_primaries,
  'carried', now_us, 'previous', run, 'fork', fork, 'resumed', position, 'appended', position,
  'hinted_to', position)
run = callers_run

-- A repair finds its changes by their distance from the log's end, so its start moves along.
deleted_up_to = ARGV[#ARGV] + SKIPPED_POSITIONS
if missed then
  local records = read_missed()
  for _, record in ipairs(records) do
    record.after = record.after and record.after + SKIPPED_POSITIONS
  end
  write_missed(records)
end

-- The expiries are on another server's clock, and may lack renewals. As in a new epoch, the members
-- join again, and writers wait until any trust from before has ended.
redis.call('DEL', expiries, acks, writers)
redis.call('ZADD', expiries, 'inf', '')
redis.call('ZADD', acks, 'inf', '')

