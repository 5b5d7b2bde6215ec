-- Does nothing. Some proxies refuse a script for its keys or for its text, so this one has what they
-- object to in Seawall's scripts: `unpack`, a key in a variable, and PUBLISH.
--
-- KEYS  any
-- Gives nothing.

local key = unpack(KEYS)
if not key then
  redis.call('PUBLISH', key, redis.call('GET', key))
end
