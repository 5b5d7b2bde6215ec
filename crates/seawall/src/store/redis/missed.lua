-- A part of each script that changes the record of missed deletions. Follows head.lua.
--
-- The head's field `missed` has a record 'FIRST-LAST:AFTER:THROUGH' for each range of slots, with spaces
-- between them. Deletions for the changes after position AFTER, up to THROUGH, may not have been made in
-- those slots. AFTER is empty if the slots cannot be repaired.

local MOST_MISSED_RANGES = 256

local function read_missed()
  local records = {}
  for slots, after, through in string.gmatch(missed or '', '(%d+-%d+):(%d*):(%d+)') do
    records[#records + 1] = {slots = slots, after = tonumber(after), through = tonumber(through)}
  end
  return records
end

local function merge_missed(record, other)
  record.after = record.after and other.after and math.min(record.after, other.after)
  record.through = math.max(record.through, other.through)
end

-- Records of the same slots are merged, unless only one of them can be repaired: merged, neither could.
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
    local after = record.after and string.format('%d', record.after) or ''
    texts[i] = string.format('%s:%s:%d', record.slots, after, record.through)
  end
  missed = table.concat(texts, ' ')
  redis.call('HSET', head, 'missed', missed)
end

