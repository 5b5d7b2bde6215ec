-- For wrk. Its argument is a file of records: a slug of 11 bytes, and an address of 15.
local records, at = "", 1
local head = " HTTP/1.1\r\nHost: go.example.org\r\nReferer: https://news.example.com/item\r\n"
  .. "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0\r\n"
  .. "X-Forwarded-For: "

function init(args)
  records = assert(io.open(args[1])):read("*a")
end

function request()
  local slug, address = records:sub(at, at + 10), records:sub(at + 11, at + 25)
  at = at + 26 > #records and 1 or at + 26
  return "GET /" .. slug .. head .. address .. "\r\n\r\n"
end

function done(summary, latency)
  local errors = summary.errors
  print("result", summary.requests, summary.duration, latency:percentile(99), errors.status,
    errors.connect + errors.read + errors.write + errors.timeout)
end
