-- The fixed window. Windows start at the Unix epoch. Returns the wait, the time until the count is
-- dropped, and the count.
local function fixed_window(key, rule, write)
  local limit, period = unpack('<dd', rule)
  local since, ends, used = now, now - now % period + period, 0
  local stored, dirty = call('GET', key), false
  if stored then
    local old_since, old_ends, old_used, old_period = unpack('<dddd', stored)
    if old_ends > now then
      since, used = old_since, old_used
      -- The stored end also holds when the clock has stepped back into an earlier window.
      if old_period == period then ends = old_ends else dirty = verb ~= STATUS end
    end
  end

  local wait, change = 0, n
  if verb == TAKE then
    if used + n > limit then wait, write = ends - now, false end
  elseif verb == REFUND then
    change = at >= since and -math.min(n, used) or 0
  elseif verb == LEASE then
    life = math.min(life, ends - now)
    n = math.max(math.floor(math.min(n, asked * life + 0.5, (limit - used) / 2)), 0)
    change = n
  end

  if write and change ~= 0 then used, dirty = math.min(used + change, 4e15), true end
  if dirty then
    if used > 0 then
      call('SET', key, pack('<dddd', since, ends, used, period), 'PXAT', expiry(ends - 1))
    else
      call('DEL', key)
    end
  end
  return wait, used > 0 and ends - now or 0, used
end
