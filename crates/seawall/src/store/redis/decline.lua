-- Records that a member cannot carry the log over, so that the log need not wait for it.
-- Follows head.lua.
--
-- ARGV  run id, member
-- Gives 1 if the log is valid on the caller's run already.
-- Sent twice, it can only make a new epoch begin sooner.

if is_whole and not is_run(ARGV[1]) and redis.call('ZSCORE', expiries, ARGV[2]) and not is_callers_run_replaced() then
  start_pending()
  redis.call('HINCRBY', head, 'declined', 1)
end
return is_run(ARGV[1]) and 1 or 0
