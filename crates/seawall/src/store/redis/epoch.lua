-- Follows head.lua in the scripts that use the log, and makes sure that it is valid on the caller's
-- servers. If those have changed, it refuses all calls for a moment, so that a witness can carry the
-- log over. If none does, or if any part of the log is missing, it begins a new epoch.

local MOST_PENDING_MS = 2000

if not is_whole or not is_run(ARGV[1]) or pending then
  -- A log that Seawall 0.1 has begun doesn't list its primaries. If a partial caller replaced it, the
  -- two would go on replacing each other's.
  local cannot_compare = callers_run == 'partial' and not run_primaries
  if is_whole and (cannot_compare or is_callers_run_replaced()) then
    return refuse_for_now()
  end
  local can_carry, declined = unpack(redis.call('HMGET', head, 'can_carry', 'declined'))
  if is_whole and can_carry and redis.call('ZCARD', expiries) - 1 > tonumber(declined or 0) then
    if not pending then
      start_pending()
    end
    if math.abs(now_ms - (pending or now_ms)) < MOST_PENDING_MS then
      return refuse_for_now()
    end
  end

  run, run_primaries = callers_run, callers_primaries
  epoch, position, floor, missed = now_us, 0, 0, false
  redis.call('DEL', unpack(KEYS, 1, 7))
  redis.call('HSET', head, 'format', FORMAT, 'run', run, 'primaries', run_primaries, 'epoch', epoch,
    'position', 0, 'bytes', 0, 'floor', 0, 'hinted', 0)
  redis.call('RPUSH', changes, '')
  redis.call('HSET', clears, '', 0)
  for _, set in ipairs({expiries, acks, tags}) do
    redis.call('ZADD', set, 'inf', '')
  end
end

