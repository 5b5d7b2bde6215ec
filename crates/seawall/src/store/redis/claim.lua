-- For each key: its entry if that is not the one the caller rejected, else its lease, else a
-- place among the lease's waiters. A lease is a hash: `token`, and for each waiter the token that
-- it waits for.
--
-- KEYS  entry and lease of each key
-- ARGV  the caller's inbox, the lease time in ms, then for each key its number in the caller's
--       process and the first 44 bytes of the rejected entry
-- Gives for each key {'entry', bytes}, {'lease', token} or {'busy', ms that the lease has left}.
-- An entry over 64 KiB has no bytes here: it is too large to pass through Lua.
--
-- Sent twice, it finds its own lease busy. Should that lease have been revoked in between, it
-- makes one with another token, which nobody holds: the token has the server's time in it.

local inbox, lease_ms = ARGV[1], ARGV[2]
local time = table.concat(redis.call('TIME'), '.')
local replies, has_deleted = {}, false

for i = 1, #KEYS / 2 do
  local entry, lease = KEYS[2 * i - 1], KEYS[2 * i]
  local claimant = inbox .. '|' .. ARGV[2 * i + 1]
  -- A key of another type gives an error, and counts as no entry.
  local identity = redis.pcall('GETRANGE', entry, 0, 43)

  if type(identity) == 'string' and identity ~= '' and identity ~= ARGV[2 * i + 2] then
    local is_large = redis.call('GETRANGE', entry, 65536, 65536) ~= ''
    replies[i] = {'entry', is_large and '' or redis.call('GET', entry)}
  else
    -- A full server lets a script go on writing once it has begun with a deletion.
    has_deleted = has_deleted or redis.call('HDEL', lease, claimant)
    local token = redis.call('HGET', lease, 'token')
    if token then
      redis.call('HSET', lease, claimant, token)
      replies[i] = {'busy', tostring(redis.call('PTTL', lease))}
    else
      token = claimant .. '|' .. time
      redis.call('HSET', lease, 'token', token)
      redis.call('PEXPIRE', lease, lease_ms)
      replies[i] = {'lease', token}
    end
  end
end

return replies
