-- Records what a member has applied. Follows notify.lua. It renews no trust, and so can do without
-- the checks of head.lua and epoch.lua, which cost more than all of this.
--
-- KEYS  the log's head, acks and writers, as in head.lua
-- ARGV  member, its epoch, its position
-- Gives nothing. A late copy changes nothing.

local head, acks, writers = unpack(KEYS)
local member, applied = ARGV[1], ARGV[3]
local epoch, position = unpack(redis.call('HMGET', head, 'epoch', 'position'))

-- A position past the end comes from this server's successor, and says nothing about this log.
local is_of_this_log = epoch == ARGV[2] and tonumber(applied) <= tonumber(position)
-- Only a member has a score.
if is_of_this_log and tonumber(redis.call('ZSCORE', acks, member) or applied) < tonumber(applied) then
  -- A full server lets a script go on writing once it has begun with a deletion.
  redis.call('ZREM', acks, member)
  redis.call('ZADD', acks, applied, member)
  notify_writers(acks, writers, epoch)
end
