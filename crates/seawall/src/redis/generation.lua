-- Reads the namespace's generation, adds a heartbeat to it, or begins a new one.
--
-- KEYS  the generation, stored as 'id:heartbeats:time in ms of the last one'
-- ARGV  'read', 'beat' or 'replace'; the id and the count of heartbeats that the caller last saw;
--       the id for a new generation
-- Gives {id, heartbeats, ms since the last one}, as they are afterwards. The id is '' if there is none.
--
-- Sent twice, 'beat' counts twice, and 'replace' finds another id and changes nothing.

local verb, seen_id, seen_beats = ARGV[1], ARGV[2], tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local id, beats, last = string.match(redis.call('GET', KEYS[1]) or '', '^(%x+):(%d+):(%d+)$')
id, beats, last = id or '', tonumber(beats or 0), tonumber(last or 0)

if verb == 'beat' and id == seen_id and beats >= seen_beats then
  beats = beats + 1
elseif verb == 'beat' and (id == seen_id or id == '') then
  -- Heartbeats that the caller has seen are gone, so other writes may be gone too.
  id, beats = ARGV[4], 0
elseif verb == 'replace' and (id == '' or id == seen_id and beats <= seen_beats) then
  id, beats = ARGV[4], 0
else
  return {id, beats, math.max(now - last, 0)}
end

-- A full server lets a script go on writing once it has begun with a deletion.
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], string.format('%s:%d:%.0f', id, beats, now))
return {id, beats, 0}
