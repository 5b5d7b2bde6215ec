-- Lists the processes that have a report.
--
-- KEYS  the sorted set of processes, by the time in ms of their last report
-- Gives {process, its report's age in ms} for each. It changes nothing.

local time = redis.call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)

local listed, found = redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES'), {}
for i = 1, #listed, 2 do
  found[#found + 1] = {listed[i], math.max(now_ms - listed[i + 1], 0)}
end
return found
