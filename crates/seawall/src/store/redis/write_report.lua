-- Replaces a process's report.
--
-- KEYS  the sorted set of processes, by the time in ms of their last report; this one's report
-- ARGV  the process, its report, how many ms to keep it
-- Gives nothing. Sent twice, it does the same again.

local MOST_PROCESSES = 4096
local time = redis.call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)

-- First, so that a full server refuses it.
redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])
redis.call('ZADD', KEYS[1], now_ms, ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now_ms - ARGV[3])
if redis.call('ZCARD', KEYS[1]) > MOST_PROCESSES then
  redis.call('ZPOPMIN', KEYS[1])
end
redis.call('PEXPIRE', KEYS[1], ARGV[3])
