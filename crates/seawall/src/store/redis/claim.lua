-- For each key: returns its entry if that is not the one the caller rejected, or else grants its
-- lease, or else lists the caller among the lease's waiters. A lease is a hash with the field
-- `token`, and a field 'inbox|number' for each waiter that holds the token it waits for.
--
-- KEYS  the entry and the lease of each key
-- ARGV  the caller's inbox, the lease time in ms, and the first key's number in the caller's
--       process; then, unless all are empty, the first 44 bytes of each key's rejected entry
-- Gives {token, exceptions}. Each key has a lease with that token, but for the exceptions:
--       {index, 'entry', bytes} or {index, 'busy', ms that the lease has left}. An entry over
--       8 KiB has no bytes here, because Lua would hash and copy them.
--
-- Sent twice, it finds its own lease busy. Should that lease have been revoked in between, it
-- makes one with another token, which nobody holds: the token has the server's time in it.

local inbox, lease_ms, first_number = ARGV[1], ARGV[2], ARGV[3]
-- It is short, so that Redis keeps the hash in its compact form.
local token = string.sub(inbox, -16) .. first_number .. '|' .. table.concat(redis.call('TIME'), '.')
local are_all_free = redis.call('EXISTS', unpack(KEYS)) == 0
local exceptions, has_deleted = {}, false

for i = 1, #KEYS / 2 do
  local entry, lease = KEYS[2 * i - 1], KEYS[2 * i]
  -- A key of another type gives an error, and counts as no entry.
  local identity = are_all_free and '' or redis.pcall('GETRANGE', entry, 0, 43)

  if type(identity) == 'string' and identity ~= '' and identity ~= ARGV[3 + i] then
    local is_large = redis.call('GETRANGE', entry, 8192, 8192) ~= ''
    exceptions[#exceptions + 1] = {i, 'entry', is_large and '' or redis.call('GET', entry)}
  else
    -- A full server lets a script go on writing once it has begun with a deletion.
    has_deleted = has_deleted or redis.call('HDEL', lease, '')
    local holder = not are_all_free and redis.call('HGET', lease, 'token')
    if holder then
      redis.call('HSET', lease, string.format('%s|%d', inbox, first_number + i - 1), holder)
      exceptions[#exceptions + 1] = {i, 'busy', string.format('%d', redis.call('PTTL', lease))}
    else
      redis.call('HSET', lease, 'token', token)
      redis.call('PEXPIRE', lease, lease_ms)
    end
  end
end

return {token, exceptions}
