-- The commonest call to a lone log, a take that needs neither a carry nor the index, answered before
-- the rest of the script is set up. It is sliding_log.lua for that one case, and hands it any other.
--
-- As in plain_bucket.lua, the call has one short argument. 128 is `BLOCK` of log_index.lua.
if #arguments[1] == 24 then
  local key, rule = KEYS[1], arguments[1]
  local limit, period, n = unpack('<ddd', rule)
  local cutoff = now - period
  local cutoff_text = format('%d', cutoff)
  -- This leaves out a server whose integers are too short for a time, and the grants that extend the index.
  local is_plain = #cutoff_text > 11 and now % 251 ~= 0
  local header = is_plain and call('ZRANGE', key, '0', '0')[1]
  local used, last, lapsed, lapsed_count = 0, 0, nil, 0
  if header then
    local old_period
    old_period, used = unpack('<dd', header, 2)
    if #header == 17 and old_period == period and used > 0 then
      last = unpack('<d', call('ZRANGE', key, '-1', '-1')[1])
    end
    is_plain = last > cutoff and last < now
    if is_plain then
      lapsed = call('ZRANGEBYSCORE', key, '(0', cutoff_text, 'LIMIT', '0', '128')
      lapsed_count = #lapsed
      for index = 1, lapsed_count do used = used - unpack('<d', lapsed[index], 9) end
    end
  end

  local excess = used + n - limit
  if is_plain and lapsed_count < 128 and excess <= 0 then
    -- The growing write comes first: it is the one that a server out of memory refuses.
    local new_header = pack('<cdd', 'h', period, used + n)
    if header == new_header then
      call('ZADD', key, format('%d', now), pack('<dd', now, n))
    else
      call('ZADD', key, '0', new_header, format('%d', now), pack('<dd', now, n))
      if header then call('ZREM', key, header) end
    end
    if lapsed_count == 1 then
      call('ZREM', key, lapsed[1])
    elseif lapsed_count > 1 then
      call('ZREMRANGEBYSCORE', key, '(0', cutoff_text)
    end
    -- The expiry can stay as it is within the millisecond that it was set for.
    local end_time = now + period - 1
    local micros = end_time % 1000
    if now - last > micros then call('PEXPIREAT', key, format('%d', (end_time - micros) / 1000 + 1)) end
    return pack('<dddddd', now, n, 0, 0, period, used + n)
  elseif is_plain and lapsed_count < 128 and excess <= 128 then
    local most = excess == 1 and '1' or format('%d', excess)
    local oldest = call('ZRANGEBYSCORE', key, '(' .. cutoff_text, '+inf', 'LIMIT', '0', most)
    for index = 1, #oldest do
      local time, count = unpack('<dd', oldest[index])
      excess = excess - count
      if excess <= 0 then return pack('<dddddd', now, n, 0, time - cutoff, last - cutoff, used) end
    end
  end
  arguments = {pack('<dddd', TAKE, n, 0, 0), rule}
end
