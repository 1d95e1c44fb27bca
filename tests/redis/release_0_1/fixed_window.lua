-- The fixed window. Windows start at the Unix epoch. The state is the times of the window's first
-- and latest grants, the count and the period, then the carry. Returns the wait, the time until
-- nothing counts, and the count.
local function fixed_window(key, rule, write)
  local limit, period = unpack('<dd', rule)
  local since, latest, used = now, now, 0
  local carry, kept_until, carried, clear, lapses = '', 0, 0, 0, nil
  local stored = call('GET', key)
  if stored then
    local old_since, old_latest, old_used, old_period = unpack('<dddd', stored)
    local old_ends = old_latest - old_latest % old_period + old_period
    -- A clock that has stepped back does not return to an earlier window.
    if old_latest > now then since, latest = old_latest, old_latest end
    if old_period ~= period then
      stored = stored .. pack('<ddd', old_latest, old_used, old_ends)
    elseif old_ends > now then
      since, used = old_since, old_used
    end
    if #stored > 32 then
      carry, kept_until, carried, clear, lapses = read_carry(stored:sub(33), period, true)
    end
  end
  local ends = latest - latest % period + period

  local wait, change = 0, n
  if verb == TAKE then
    local excess = used + carried + n - limit
    if excess > 0 then
      wait, write = ends - now, false
      if carried > 0 then
        lapses[#lapses + 1] = {ends, used}
        wait = wait_for(lapses, excess)
      end
    end
  elseif verb == REFUND then
    change = at >= since and -math.min(n, used) or 0
  elseif verb == LEASE then
    life = math.min(life, ends - now)
    n = math.max(math.floor(math.min(n, asked * life + 0.5, (limit - used - carried) / 2)), 0)
    change = n
  end

  write = write and change ~= 0
  if write then used = math.min(used + change, 4e15) end
  if used > 0 then
    if ends > clear then clear = ends end
    if ends > kept_until then kept_until = ends end
  end
  if write and kept_until > 0 then
    call('SET', key, pack('<dddd', since, latest, used, period) .. carry, 'PXAT', expiry(kept_until - 1))
  elseif write then
    call('DEL', key)
  end
  return wait, clear > 0 and clear - now or 0, used + carried
end
