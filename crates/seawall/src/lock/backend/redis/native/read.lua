-- Reads one lock, or a page of all locks.
--
-- KEYS[1]  the hash of locks
-- ARGV[1]  a lock's name, or '' to scan
-- ARGV[2]  the cursor of the scan
-- Returns  the server's time in microseconds, the next cursor, and pairs of a name and its claims
--
-- It writes nothing, so it is safe to send twice.

local name, cursor, fields = ARGV[1], '0', nil
if name == '' then
  cursor, fields = unpack(redis.call('HSCAN', KEYS[1], ARGV[2], 'COUNT', 250))
else
  fields = { name, redis.call('HGET', KEYS[1], name) }
end

local locks = {}
for i = 1, #fields, 2 do
  if fields[i] ~= '' and fields[i + 1] then
    locks[#locks + 1] = { fields[i], cmsgpack.unpack(fields[i + 1]) }
  end
end

local time = redis.call('TIME')
return { time[1] * 1e6 + time[2], cursor, locks }
