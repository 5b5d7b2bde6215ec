-- Lists the members whose trust has not ended. Unlike epoch.lua it begins no epoch.
--
-- KEYS  the log's, as in head.lua
-- Gives {member, changes that it has not acknowledged, ms since its last sync} for each.
-- It changes nothing.

local head, expiries, acks, witnesses = KEYS[1], KEYS[3], KEYS[4], KEYS[10]
local time = redis.call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
local position = redis.call('HGET', head, 'position') or 0

local listed, found = redis.call('ZRANGEBYSCORE', expiries, now_ms, '(inf', 'WITHSCORES'), {}
for i = 1, #listed, 2 do
  local applied = redis.call('ZSCORE', acks, listed[i]) or 0
  -- A member of Seawall 0.1 is no witness, and its membership always lasts 1,050 ms.
  local synced = redis.call('ZSCORE', witnesses, listed[i]) or listed[i + 1] - 1050
  found[#found + 1] = {listed[i], math.max(position - applied, 0), math.max(now_ms - synced, 0)}
end
return found
