-- Ends leases. Where one still stands, stores its entry; then wakes the waiters.
--
-- KEYS  entry and lease of each key
-- ARGV  for each key: the token; the entry, or '' to only give the lease up; how long to keep the
--       entry: ms, 'forever', or 'not' (which deletes the one before it)
-- Gives nothing. Sent twice, it finds the token gone and stores nothing.

local MOST_PUSHED_BYTES = 65536
local count = #KEYS / 2
local tokens = {}

-- All SETs come before any deletion, or a full server would accept them past its limit.
local stored = {}
for i = 1, count do
  local token, entry, keep = ARGV[3 * i - 2], ARGV[3 * i - 1], ARGV[3 * i]
  tokens[i] = redis.call('HGET', KEYS[2 * i], 'token')
  if tokens[i] == token and entry ~= '' then
    if keep == 'forever' then
      stored[i] = redis.pcall('SET', KEYS[2 * i - 1], entry).ok
    elseif keep ~= 'not' then
      stored[i] = redis.pcall('SET', KEYS[2 * i - 1], entry, 'PX', keep).ok
    end
  end
end

for i = 1, count do
  local lease, token, entry = KEYS[2 * i], ARGV[3 * i - 2], ARGV[3 * i - 1]
  local stands = tokens[i] == token
  if stands and entry ~= '' and not stored[i] then
    redis.call('DEL', KEYS[2 * i - 1])
  end

  local fields, waiters = redis.call('HGETALL', lease), {}
  for j = 1, #fields, 2 do
    local inbox, number = string.match(fields[j], '^(.*)|(%d+)$')
    -- Those who waited for a revoked lease began before its revocation, so may have its entry.
    if inbox and (stands or fields[j + 1] == token) then
      waiters[inbox] = waiters[inbox] or {}
      table.insert(waiters[inbox], number)
      redis.call('HDEL', lease, fields[j])
    end
  end
  for inbox, numbers in pairs(waiters) do
    local loaded = entry == '' and ':0:' or ':1:'
    local pushed = #entry <= MOST_PUSHED_BYTES and entry or ''
    redis.call('PUBLISH', inbox, 'wake:' .. table.concat(numbers, ',') .. loaded .. pushed)
  end
  if stands then
    redis.call('DEL', lease)
  end
end
