-- A part of each script that changes the record of missed deletions. Follows head.lua.
--
-- The head's field `missed` has a record 'FIRST-LAST:AFTER:THROUGH' for each range of slots, with spaces
-- between them. Deletions for the changes after position AFTER, up to THROUGH, may not have been made in
-- those slots. AFTER is empty if the log no longer has all of those changes.

local MOST_MISSED_RANGES = 256
-- Set by carry_over.lua, since a replaced shard may also lack deletions from before its own append.
local deleted_up_to

local function read_missed()
  local records = {}
  for slots, after, through in string.gmatch(missed or '', '(%d+-%d+):(%d*):(%d+)') do
    records[#records + 1] = {slots = slots, after = tonumber(after), through = tonumber(through)}
  end
  return records
end

local function missed_text(record)
  local after = record.after and string.format('%d', record.after) or ''
  return string.format('%s:%s:%d', record.slots, after, record.through)
end

local function merge_missed(record, other)
  record.after = record.after and other.after and math.min(record.after, other.after)
  record.through = math.max(record.through, other.through)
end

-- A range that can be repaired stays apart from one that cannot, or it could never be repaired either.
local function add_missed(records, new)
  for _, record in ipairs(records) do
    if record.slots == new.slots and not record.after == not new.after then
      return merge_missed(record, new)
    end
  end
  records[#records + 1] = new
end

local function write_missed(records)
  if #records > MOST_MISSED_RANGES then
    for _, record in ipairs(records) do
      merge_missed(records[1], record)
    end
    records[1].slots, records = '0-16383', {records[1]}
  end
  local texts = {}
  for i, record in ipairs(records) do
    texts[i] = missed_text(record)
  end
  missed = table.concat(texts, ' ')
  redis.call('HSET', head, 'missed', missed)
end

