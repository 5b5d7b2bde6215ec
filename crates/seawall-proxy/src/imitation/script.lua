-- Runs a client's script as a service would. The proxy puts these locals before it:
--
--   server            the real `redis` table; the client's script sees `redis`, which is set below
--   script            the client's script, as a function
--   unknown           the commands to refuse, each between spaces
--   checks_keys, checks_channels, has_doubles, wraps_errors   as in profile.rs

local slots = {}

local function slot_of(key)
  local tag = string.match(key, '^[^{]*{([^}]+)}') or key
  if not slots[tag] then
    local crc = 0
    for i = 1, #tag do
      crc = bit.bxor(crc, string.byte(tag, i) * 256)
      for _ = 1, 8 do
        crc = crc >= 0x8000 and bit.bxor(crc * 2, 0x11021) or crc * 2
      end
    end
    slots[tag] = crc % 16384
  end
  return slots[tag]
end

local function refusal(command, key)
  if string.find(unknown, ' ' .. command .. ' ', 1, true) then
    return {err = 'ERR Unknown Redis command called from script: ' .. command}
  end
  local is_checked = checks_keys and key and (checks_channels or command ~= 'PUBLISH')
  if is_checked and slot_of(key) ~= slot_of(KEYS[1]) then
    return {err = 'ERR Script attempted to access keys that do not hash to the same slot'}
  end
end

local function try(command, ...)
  return refusal(string.upper(command), (...)) or server.pcall(command, ...)
end

-- The error is returned at the end, since Redis would add this script's place to a raised one.
local failure
local function call(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then
    failure = reply
    error(reply.err)
  end
  return reply
end

redis = setmetatable({call = call, pcall = try}, {__index = server})

-- Lua 5.1 cannot tell which numbers Lua 5.4 would hold as floats, so all but 0 and 1 are taken to be.
local function with_doubles(reply)
  if type(reply) == 'number' and reply ~= 0 and reply ~= 1 then
    return {double = reply}
  elseif type(reply) == 'table' then
    for i, item in ipairs(reply) do reply[i] = with_doubles(item) end
  end
  return reply
end

local is_done, reply = pcall(script)
if is_done then
  return has_doubles and with_doubles(reply) or reply
elseif failure and wraps_errors then
  return {err = 'ERR Error running script (call to f_0): @user_script:1: @user_script: 1: -' .. failure.err}
end
return failure or error(reply, 0)
