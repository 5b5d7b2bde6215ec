-- The log's end and some marks, for a reader without trust. Follows head.lua.
--
-- ARGV  run id, cache, then tags
-- Gives {{epoch, position, time in µs, floor}, clears, tags}. It changes nothing.

local marks = {}
for i = 3, #ARGV do
  local at = redis.call('ZSCORE', tags, ARGV[i])
  if at then
    marks[#marks + 1] = ARGV[i]
    marks[#marks + 1] = at
  end
end

local cleared = redis.call('HGET', clears, ARGV[2]) or 0
return {{epoch, position, now_us, floor}, {ARGV[2], cleared}, marks}
