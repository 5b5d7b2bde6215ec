-- Ends leases, and stores the entry of each one that has not been revoked.
--
-- KEYS  the entry and the lease of each key; for a lone key perhaps a third, where its large entry
--       has been staged
-- ARGV  for each key: the lease's token; the entry, or '' if it is staged or there is none; and
--       how many ms to keep it, 'delete' to store nothing and delete the entry before it, or
--       'release' to only give the lease up
-- Gives {index of the key, 'inbox|number'} for each waiter, which the caller must then wake.
--
-- Sent twice, it finds the token gone and stores nothing.

local count, staged = math.floor(#KEYS / 2), #KEYS == 3 and KEYS[3]
local leases, to_delete, waiters = {}, {staged or nil}, {}

local function store(key, entry, keep)
  if not staged then
    return redis.pcall('SET', key, entry, 'PX', keep).ok
  end
  return redis.pcall('RENAME', staged, key).ok and redis.call('PEXPIRE', key, keep)
end

local function token_of(fields)
  for j = 1, #fields, 2 do
    if fields[j] == 'token' then return fields[j + 1] end
  end
end

-- All entries are stored before any deletion, or a full server would accept them past its limit.
for i = 1, count do
  local key, token, keep = KEYS[2 * i - 1], ARGV[3 * i - 2], ARGV[3 * i]
  leases[i] = redis.call('HGETALL', KEYS[2 * i])
  if token_of(leases[i]) == token then
    to_delete[#to_delete + 1] = KEYS[2 * i]
    if keep == 'delete' or (keep ~= 'release' and not store(key, ARGV[3 * i - 1], keep)) then
      to_delete[#to_delete + 1] = key
    end
  end
end

for i = 1, count do
  local fields, token = leases[i], ARGV[3 * i - 2]
  for j = 1, #fields, 2 do
    -- Those who waited for a revoked lease began before its revocation, so may have its entry.
    if fields[j] ~= 'token' and (fields[j + 1] == token or token_of(fields) == token) then
      waiters[#waiters + 1] = {i, fields[j]}
      redis.call('HDEL', KEYS[2 * i], fields[j])
    end
  end
end

if #to_delete > 0 then
  redis.call('DEL', unpack(to_delete))
end
return waiters
