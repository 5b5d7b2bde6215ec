-- A part of each script that raises or removes an acknowledgement.

-- Tells the writers whose changes every member has applied.
local function notify_writers(acks, writers, epoch)
  local least = redis.call('ZRANGE', acks, 0, 0, 'WITHSCORES')[2]
  local done = redis.call('ZRANGEBYSCORE', writers, '-inf', least)
  for _, writer in ipairs(done) do
    local inbox, at = string.match(writer, '^(.*)|(%d+)$')
    redis.call('PUBLISH', inbox, 'acknowledged:' .. epoch .. ':' .. at .. ':')
    redis.call('ZREM', writers, writer)
  end
end

