-- Makes the log and its epoch valid on the caller's run. Follows head.lua, watched.lua and
-- missed.lua, and is followed by append.lua, which adds the changes that this copy lacks.
--
-- ARGV  those of append.lua, then the previous run id and the position that vouch.lua gave
-- Sent twice, it finds the log carried over and fails.

local previous, fork = ARGV[#ARGV - 1], tonumber(ARGV[#ARGV])
if not (is_whole and pending and is_run(previous) and position == fork) then
  return refuse_for_now()
end

-- The previous primary may have given out positions that this copy never heard of, and entries on
-- other shards may be stamped with them. So the positions go on from far beyond those. The previous
-- primary may even have skipped positions itself, in a carry-over that this copy lacks. So the later a
-- carry-over is, the more it skips, at a rate that no log reaches.
local LEAST_SKIPPED, SKIPPED_EACH_MS = 2 ^ 24, 256
local since_ms = math.floor((now_us - (redis.call('HGET', head, 'carried') or epoch)) / 1000)
local skipped = LEAST_SKIPPED + SKIPPED_EACH_MS * math.max(since_ms, 0)
position = fork + skipped

local MOST_PREVIOUS = 4
local left = {run .. (run_primaries or '')}
for earlier in string.gmatch(previous_runs(), '[^,]+') do
  left[#left + 1] = #left < MOST_PREVIOUS and earlier or nil
end
run, run_primaries = callers_run, callers_primaries
redis.call('HDEL', head, 'pending', 'declined', 'marked')
redis.call('HSET', head, 'run', NOT_FOR_0_1 .. run, 'primaries', run_primaries, 'carried', now_us,
  'previous', table.concat(left, ','), 'fork', fork, 'resumed', position, 'appended', position,
  'hinted_to', position)

-- The list of changes has no gap for the skipped positions, so each change in it now counts as standing
-- that much later. The positions at which repairs begin must follow them.
if missed then
  local records = read_missed()
  for _, record in ipairs(records) do
    record.after = record.after and record.after + skipped
  end
  write_missed(records)
end

-- The expiries are on another server's clock, and may lack renewals. As in a new epoch, the members
-- join again, and writers wait until any trust from before has ended.
redis.call('DEL', expiries, acks, writers)
redis.call('ZADD', expiries, 'inf', '')
redis.call('ZADD', acks, 'inf', '')

