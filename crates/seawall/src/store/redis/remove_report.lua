-- Removes a report.
--
-- KEYS  the sorted set of names; the report
-- ARGV  the report's name
-- Gives nothing. Sent twice, it finds nothing more to remove.

redis.call('ZREM', KEYS[1], ARGV[1])
redis.call('DEL', KEYS[2])
