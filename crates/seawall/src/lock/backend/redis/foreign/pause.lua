-- Tells a client whether the server has been replaced, and so may lack locks that are still held.
--
-- KEYS[1]  the namespace's note of the last server
-- ARGV[1]  the server's run_id
-- ARGV[2]  the client's lease in milliseconds
-- ARGV[3]  the milliseconds until the client asks again, if it is still in use
-- ARGV[4]  the milliseconds for which the server has been the primary, at least
-- Returns  the milliseconds for which the client must take no lock
--
-- Sending it twice is safe: only the first call on a new server begins a pause.

local run_id, lease = ARGV[1], tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local note = redis.call('HMGET', KEYS[1], 'server', 'longest', 'longest_until', 'paused_until')
local longest, longest_until, paused_until = tonumber(note[2]) or 0, tonumber(note[3]) or 0, tonumber(note[4]) or 0

if note[1] and note[1] ~= run_id then
  paused_until = now - ARGV[4] + math.max(longest, lease)
end
if lease >= longest or now > longest_until then
  longest, longest_until = lease, now + lease + ARGV[3]
end
-- Or a clock that steps back would bring the pause back.
if paused_until <= now then paused_until = 0 end
-- A full Redis refuses a script whose first write adds, but not one that has deleted.
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'server', run_id, 'longest', longest, 'longest_until', longest_until,
  'paused_until', paused_until)
return math.max(paused_until - now, 0)
