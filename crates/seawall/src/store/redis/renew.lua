-- Extends the leases that still stand.
--
-- KEYS  leases
-- ARGV  the lease time in ms, then each lease's token
-- Gives nothing. It never creates a lease, so it is safe to send at any time.

for i, lease in ipairs(KEYS) do
  if redis.call('HGET', lease, 'token') == ARGV[i + 1] then
    redis.call('PEXPIRE', lease, ARGV[1])
  end
end
