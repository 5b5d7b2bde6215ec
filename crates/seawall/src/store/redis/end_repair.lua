-- Notes how far a range of slots has been repaired. Follows head.lua, epoch.lua and missed.lua.
--
-- ARGV  run id; the epoch, the slots and the position AFTER of a record in `missed`; for how many
--       changes after that position the caller has deleted, or '' if the log no longer had them; the
--       channel for hints
-- Gives nothing. Sent twice, it finds no record with that position.

local after, count = tonumber(ARGV[4]), tonumber(ARGV[5])
local records = read_missed()
for i, record in ipairs(records) do
  if ARGV[2] == epoch and record.slots == ARGV[3] and record.after == after then
    -- A full server lets a script go on writing once it has begun with a deletion.
    redis.call('HDEL', head, 'missed')
    table.remove(records, i)
    if not count then
      add_missed(records, {slots = record.slots, through = record.through})
    elseif after + count < record.through then
      -- A writer has missed the same slots again since the caller read the log.
      add_missed(records, {slots = record.slots, after = after + count, through = record.through})
    else
      redis.call('HSET', head, 'repaired', now_us)
      -- Each member takes the shard's older entries for misses until its next sync.
      redis.call('PUBLISH', ARGV[6], string.format('changes:%s,sync:0:', epoch))
    end
    write_missed(records)
    return
  end
end
