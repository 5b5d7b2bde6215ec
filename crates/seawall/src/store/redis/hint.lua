-- A part of each script that tells the members of changes. Follows head.lua.

-- Publishes the changes that come after `hinted_to`. The member whose name ends in `acknowledged_by`
-- need not answer.
local function publish_hint(channel, hinted_to, acknowledged_by)
  -- More than this is left to a sync. Valkey 9.1 mixes a message of 16 KiB up with a script's reply.
  local MOST_CHANGES, MOST_BYTES = 512, 8192
  local count, body = position - hinted_to, ''
  -- A member may acknowledge a change that missed a shard only once a sync has told it of that.
  local needs_sync = missed and tonumber(redis.call('HGET', head, 'missed_at') or 0) > hinted_to
  if count > 0 and count <= MOST_CHANGES and not needs_sync then
    body = table.concat(redis.call('LRANGE', changes, -count, -1))
  end
  body = #body <= MOST_BYTES and body or ''
  redis.call('HSET', head, 'hinted', now_us, 'hinted_to', position)
  redis.call('PUBLISH', channel, string.format('changes:%s,%s:%d:', epoch, acknowledged_by, position) .. body)
end

