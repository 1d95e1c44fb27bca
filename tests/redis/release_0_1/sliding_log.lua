-- The exact log, in a sorted set. Each microsecond with grants has one member, the pair (time,
-- count), scored by its time. One more member, scored zero, holds 'h', the period, the total and
-- the carry. Returns the wait, the time until nothing counts, and the total.
local function sliding_log(key, rule, write)
  local limit, period = unpack('<dd', rule)
  local used, dirty, cutoff, last, last_count = 0, false, nil, 0, 0
  local carry, kept_until, carried, clear, lapses = '', 0, 0, 0, nil
  local header, newest, old_period = call('ZRANGE', key, '0', '0')[1], nil, period
  if header then
    old_period, used = unpack('<dd', header, 2)
    carry, cutoff = header:sub(18), format('%.0f', now - old_period)
    if old_period ~= period then
      -- Grants are carried in twentieths of their period. A refusal stores that too, or each one
      -- would read the whole log.
      local entries, step = call('ZRANGEBYSCORE', key, '(' .. cutoff, '+inf'), math.ceil(old_period / 20)
      for index, entry in ipairs(entries) do
        local time, count = unpack('<dd', entry)
        entries[index] = pack('<ddd', time, count, time + -time % step + old_period)
      end
      carry, used, dirty = carry .. table.concat(entries), 0, verb ~= STATUS and #entries > 0
    else
      for _, entry in ipairs(call('ZRANGEBYSCORE', key, '(0', cutoff)) do
        used = used - unpack('<d', entry, 9)
      end
    end
    if used > 0 then
      newest = call('ZRANGE', key, '-1', '-1')[1]
      last, last_count = unpack('<dd', newest)
    end
    if carry ~= '' then carry, kept_until, carried, clear, lapses = read_carry(carry, period) end
  end

  -- A write replaces the member `old`, if any, by `count` permits at `time`, if any.
  local wait, old, time, count = 0, nil, 0, 0
  local excess = used + carried + n - limit
  if verb == TAKE and excess > 0 then
    if used > 0 then
      local left, most = excess, format('%.0f', math.min(excess, used))
      for _, entry in ipairs(call('ZRANGEBYSCORE', key, '(' .. cutoff, '+inf', 'LIMIT', '0', most)) do
        local granted, permits = unpack('<dd', entry)
        left, wait = left - permits, granted + period - now
        if carried > 0 then lapses[#lapses + 1] = {granted + period, permits} end
        if left <= 0 then break end
      end
    end
    if carried > 0 then wait = wait_for(lapses, excess) end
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
    -- Past 4e15 the total would lose digits, so a charge then counts for no more than the limit.
    local add = math.min(n, math.max(limit, 4e15 - used))
    -- Grants in one microsecond share a member, and so do those after the clock has stepped back.
    if last >= now then old, time, count = newest, last, last_count + add else time, count = now, add end
    used, last, dirty = used + add, time, true
  end

  if used > 0 then
    local lapse = last + period
    if lapse > clear then clear = lapse end
    if lapse > kept_until then kept_until = lapse end
  end
  if dirty and kept_until == 0 then
    call('DEL', key)
  elseif dirty then
    if old_period ~= period then
      call('DEL', key)
      header = nil
    end
    -- The growing write comes first: it is the one that a server out of memory refuses.
    local new_header = 'h' .. pack('<dd', period, used) .. carry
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
    call('PEXPIREAT', key, expiry(kept_until - 1))
  end
  return wait, clear > 0 and clear - now or 0, used + carried
end
