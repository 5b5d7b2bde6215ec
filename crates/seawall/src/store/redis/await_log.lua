-- Comes between head.lua and epoch.lua, for a caller that only wants to know that no carry-over is
-- yet to come. A log that is not whole is never carried over, so it need not be created for that.
--
-- ARGV  run id
-- Gives nothing. Sent twice, it does no more than any other call.

if not is_whole then
  return
end

