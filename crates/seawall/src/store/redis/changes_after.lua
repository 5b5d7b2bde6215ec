-- Reads the end of the log, for the repair of a shard. Follows head.lua and epoch.lua.
--
-- ARGV  run id, a position
-- Gives {1, the changes after that position}, or {0, ''} if the log no longer has them all.
-- It changes nothing.

local found = changes_after(tonumber(ARGV[2]))
return {found and 1 or 0, found or ''}
