-- Records what a member has applied from hints. Follows notify.lua. It renews no trust, and so can
-- do without the checks of head.lua, which cost more than all of this.
--
-- KEYS  the log's head, acks and writers, as in head.lua
-- ARGV  member, its epoch, its position
-- Gives nothing. A late copy can only lower the acknowledgement: writers wait longer.

local head, acks, writers = unpack(KEYS)
local member, epoch, applied = unpack(ARGV)

-- The deletion tells whether it is still a member, and lets a full server take the write.
if redis.call('HGET', head, 'epoch') == epoch and redis.call('ZREM', acks, member) == 1 then
  redis.call('ZADD', acks, applied, member)
  notify_writers(acks, writers, epoch)
end
