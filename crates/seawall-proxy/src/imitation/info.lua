-- Answers INFO as a service would.
--
-- ARGV  the fields to leave out, separated by spaces; the 'field:value' pairs to report instead of
--       the server's, separated by commas; then INFO's own arguments

local info = redis.call('INFO', unpack(ARGV, 3))
for field in string.gmatch(ARGV[1], '%S+') do
  info = string.gsub(info, '\n' .. field .. ':[^\n]*', '')
end
for field, value in string.gmatch(ARGV[2], '([%w_]+):([^,]*)') do
  info = string.gsub(info, '\n' .. field .. ':[^\n]*', '') .. field .. ':' .. value .. '\r\n'
end
return info
