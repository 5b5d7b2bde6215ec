-- A part of each script that reads or writes the watched tags. Follows head.lua.
--
-- The log's `tags` remembers only the latest invalidations. So that an entry outlives that memory,
-- its tags are *watched*: a hash has, for each, the position since which it has not been
-- invalidated. An invalidation deletes the tag from the hash. Nothing is lost if the hash is.
--
-- KEYS  after the log's: watched, and the sorted set of the same tags by the ms when they expire

local watched, watched_expiries = KEYS[8], KEYS[9]

-- The field `at` names the last change that the hash accounts for. It falls behind in a new epoch,
-- and when Seawall 0.1 appends a change. The hash then counts as empty.
local function watched_is_at()
  return string.format('%s:%d', epoch, position)
end
local is_watching = redis.call('HGET', watched, 'at') == watched_is_at()

-- For a tag that is not watched. The tags of whole caches have at most 15 digits. While such a tag
-- is not watched, the invalidations of that cache's keys are not recorded, so nothing is known.
local function unchanged_since(tag)
  if #tag <= 15 then
    return position
  end
  return redis.call('ZSCORE', tags, tag) or floor
end

