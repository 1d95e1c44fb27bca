-- The exact log, in a sorted set. Each microsecond with grants has one member, the pair (time,
-- count), scored by its time. One more member, scored zero, holds 'h', the period and the total.
-- Returns the wait, the time until nothing counts, and the total.
local function sliding_log(key, rule, write)
  local limit, period = unpack('<dd', rule)
  local used, dirty, cutoff, last, last_count = 0, false, nil, 0, 0
  local header, newest = call('ZRANGE', key, '0', '0')[1], nil
  if header then
    local old_period
    old_period, used = unpack('<dd', header, 2)
    dirty = old_period ~= period and verb ~= STATUS
    cutoff = format('%.0f', math.max(now - math.min(period, old_period), 0))
    for _, entry in ipairs(call('ZRANGEBYSCORE', key, '(0', cutoff)) do
      used = used - unpack('<d', entry, 9)
    end
    if used > 0 then
      newest = call('ZRANGE', key, '-1', '-1')[1]
      last, last_count = unpack('<dd', newest)
    end
  end

  -- A write replaces the member `old`, if any, by `count` permits at `time`, if any.
  local wait, old, time, count = 0, nil, 0, 0
  if verb == TAKE and used + n > limit then
    local excess = used + n - limit
    local most = format('%.0f', excess)
    for _, entry in ipairs(call('ZRANGEBYSCORE', key, '(' .. cutoff, '+inf', 'LIMIT', '0', most)) do
      local granted, permits = unpack('<dd', entry)
      excess, wait = excess - permits, granted + period - now
      if excess <= 0 then break end
    end
  elseif verb == REFUND then
    if write and used > 0 and at > tonumber(cutoff) then
      local score = format('%.0f', at)
      old = call('ZRANGEBYSCORE', key, score, score)[1]
    end
    if old then
      local permits = unpack('<d', old, 9)
      time, count = at, math.max(permits - n, 0)
      used, dirty = used - permits + count, true
      if count == 0 and old == newest and used > 0 then
        last = unpack('<d', call('ZRANGE', key, '-2', '-2')[1])
      end
    end
  elseif write then
    -- More than the limit in one charge would hold up no caller for any longer.
    local add = math.min(n, limit)
    -- Grants in one microsecond share a member, and so do those after the clock has stepped back.
    if last >= now then old, time, count = newest, last, last_count + add else time, count = now, add end
    used, last, dirty = used + add, time, true
  end

  if dirty and used == 0 then
    call('DEL', key)
  elseif dirty then
    -- The growing write comes first: it is the one that a server out of memory refuses.
    local new_header = 'h' .. pack('<dd', period, used)
    if count > 0 then
      call('ZADD', key, '0', new_header, format('%.0f', time), pack('<dd', time, count))
    else
      call('ZADD', key, '0', new_header)
    end
    if old then call('ZREM', key, old) end
    if header then
      if header ~= new_header then call('ZREM', key, header) end
      call('ZREMRANGEBYSCORE', key, '(0', cutoff)
    end
    call('PEXPIREAT', key, expiry(last + period - 1))
  end
  return wait, used > 0 and last + period - now or 0, used
end
