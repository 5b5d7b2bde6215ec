-- Ends leases. Where one still stands, stores its entry; then wakes the waiters.
--
-- KEYS  entry and lease of each key; after a lone key's, perhaps where its entry has been staged
-- ARGV  for each key: the token; the entry, 'staged', or '' to only give the lease up; how long to
--       keep the entry: ms, 'forever', or 'not' (which deletes the one before it)
-- Gives nothing. Sent twice, it finds the token gone and stores nothing.

local count, staged = math.floor(#KEYS / 2), #KEYS == 3 and KEYS[3]
local leases, tokens = {}, {}

local function store(key, entry, keep)
  if not staged then
    return (keep == 'forever' and redis.pcall('SET', key, entry) or redis.pcall('SET', key, entry, 'PX', keep)).ok
  elseif redis.call('EXISTS', staged) == 1 then
    redis.call('RENAME', staged, key)
    return keep == 'forever' and redis.call('PERSIST', key) or redis.call('PEXPIRE', key, keep)
  end
end

-- All SETs come before any deletion, or a full server would accept them past its limit.
local stored = {}
for i = 1, count do
  local token, entry, keep = ARGV[3 * i - 2], ARGV[3 * i - 1], ARGV[3 * i]
  leases[i] = redis.call('HGETALL', KEYS[2 * i])
  for j = 1, #leases[i], 2 do
    if leases[i][j] == 'token' then tokens[i] = leases[i][j + 1] end
  end
  if tokens[i] == token and entry ~= '' then
    stored[i] = keep ~= 'not' and store(KEYS[2 * i - 1], entry, keep)
  end
end
if staged then
  redis.call('DEL', staged)
end

for i = 1, count do
  local lease, token, entry = KEYS[2 * i], ARGV[3 * i - 2], ARGV[3 * i - 1]
  local stands = tokens[i] == token
  if stands and entry ~= '' and not stored[i] then
    redis.call('DEL', KEYS[2 * i - 1])
  end

  local fields, waiters = leases[i], {}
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
    local pushed = staged and '' or entry
    redis.call('PUBLISH', inbox, 'wake:' .. table.concat(numbers, ',') .. loaded .. pushed)
  end
  if stands then
    redis.call('DEL', lease)
  end
end
