-- Deletes an entry, unless a load has replaced it since the caller looked.
--
-- KEYS  the entry
-- ARGV  the first bytes of the entry that the caller saw
-- Gives nothing. It is safe to send twice.

if redis.call('GETRANGE', KEYS[1], 0, #ARGV[1] - 1) == ARGV[1] then
  redis.call('DEL', KEYS[1])
end
