-- Reads or records the end of the last period in which a job has had its run.
--
-- KEYS[1]  a sorted set of the jobs' names, each scored with that end
-- ARGV[1]  a job's name
-- ARGV[2]  the end to record, if this is a write
-- Returns  the server's time and the job's recorded end, or 0 if it has none
--
-- Times are milliseconds since 1970. The key has no TTL, so the volatile-* policies never evict it.
-- Sending it twice is safe, because a recorded end only rises.

local key, name, new_end = KEYS[1], ARGV[1], ARGV[2]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local recorded = tonumber(redis.call('ZSCORE', key, name) or 0)

if new_end then
  redis.call('ZREMRANGEBYSCORE', key, '-inf', string.format('%d', now))
  redis.call('ZADD', key, string.format('%.0f', math.max(recorded, tonumber(new_end))), name)
end
return { now, recorded }
