-- Removes a record of missed deletions, or marks it as one that cannot be repaired.
-- Follows head.lua, epoch.lua and missed.lua.
--
-- ARGV  run id, the epoch and the record as the caller read them before it deleted, '1' if it has made
--       all the deletions, the channel for hints
-- Gives nothing. If a writer has missed the same slots since, the record differs and stays.

local records = read_missed()
for i, record in ipairs(records) do
  if ARGV[2] == epoch and missed_text(record) == ARGV[3] then
    -- A full server lets a script go on writing once it has begun with a deletion.
    redis.call('HDEL', head, 'missed')
    table.remove(records, i)
    if ARGV[4] == '1' then
      redis.call('HSET', head, 'repaired', now_us)
    else
      add_missed(records, {slots = record.slots, through = record.through})
    end
    write_missed(records)
    -- Each member takes the shard's entries for misses until its next sync.
    redis.call('PUBLISH', ARGV[5], string.format('changes:%s,sync:0:', epoch))
    return
  end
end
