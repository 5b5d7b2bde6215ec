-- Tells a client whether the server has been replaced or has restarted empty, and so may lack locks
-- that are still held.
--
-- KEYS[1]  the namespace's record of the last server
-- ARGV[1]  the server's id
-- ARGV[2]  the lease that the client is about to use
-- ARGV[3]  the time until the client asks again, if it is still in use
-- ARGV[4]  how long the server has been the primary, at least
-- ARGV[5]  how long to pause if there is no record
-- Returns  how long the client must take no lock
--
-- Times are in milliseconds. Sending it twice is safe: only the first call on a new server begins a pause.

local server, lease = ARGV[1], tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local record = redis.call('HMGET', KEYS[1], 'server', 'longest', 'longest_until', 'paused_until')
local longest_lease, longest_until = tonumber(record[2] or 0), tonumber(record[3] or 0)
local paused_until = tonumber(record[4] or now + ARGV[5])

if record[1] and record[1] ~= server then
  paused_until = math.max(paused_until, now - ARGV[4] + math.max(longest_lease, lease))
end
if lease >= longest_lease or now > longest_until then
  longest_lease, longest_until = lease, now + lease + ARGV[3]
end
-- A pause that is over is erased, or a clock that steps back would bring it back.
if paused_until <= now then paused_until = 0 end
-- A full Redis refuses a script whose first write adds data, but not one that has deleted some.
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'server', server, 'longest', longest_lease, 'longest_until', longest_until,
  'paused_until', paused_until)
return math.max(paused_until - now, 0)
