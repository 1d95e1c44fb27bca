-- The fixed window. The state is the times of the window's first and latest grants, the count and
-- the period, then the carry. Returns the wait, the time until nothing counts, and the count.
--
-- Plain windows start at the Unix epoch. A month, or a window that is shifted from the epoch, is
-- stored with its end in place of the period. It thus reads as the first window of a very long
-- period, and any script finds its end without knowing the calendar.

local DAY = 86400000000

-- The start of the month after the one that holds `time`. Years are counted from 1 March 2000 less
-- 400 years, so that a leap day is the last day of its year, of its four years and of its 400 years.
local function next_month(time)
  local floor, min = math.floor, math.min
  local today = (time - time % DAY) / DAY
  local day = (today + 135080) % 146097
  local century = min(floor(day / 36524), 3)
  day = day - century * 36524
  local is_leap = century == 3 or day < 24 * 1461
  day = day % 1461
  local year = min(floor(day / 365), 3)
  day = day - year * 365
  -- From March on, every five months have 153 days.
  local month = floor((5 * day + 2) / 153)
  local first = month < 11 and floor((153 * month + 155) / 5) or (year == 3 and is_leap and 366 or 365)
  return (today - day + first) * DAY
end

local function fixed_window(key, rule, write)
  -- Windows are aligned on a clock that is `shift` ahead of the server's.
  local limit, period, shift, is_monthly = unpack('<dddd', rule)
  local function end_of(time)
    if is_monthly > 0 then return next_month(time + shift) - shift end
    return time - (time + shift) % period + period
  end

  local since, latest, used, dirty = now, now, 0, false
  local carry, kept_until, carried, clear, lapses = '', 0, 0, 0, nil
  local stored = call('GET', key)
  local old_since, old_latest, old_used, old_period, old_ends, stepped, forgiven
  if stored then
    old_since, old_latest, old_used, old_period = unpack('<dddd', stored)
    old_ends = old_latest - old_latest % old_period + old_period
    if old_latest > now then
      stepped, forgiven = stepped_back(old_latest, math.max(period, old_ends - old_latest))
      -- A small step does not return to an earlier window.
      if not stepped then since, latest = old_latest, old_latest end
    end
  end
  local ends = end_of(latest)
  local stored_period = (is_monthly > 0 or shift ~= 0) and ends or period
  if stored then
    if old_period ~= stored_period then
      stored = stored .. pack('<ddd', old_latest, old_used, old_ends)
    elseif old_ends > now and not forgiven then
      since, used = math.min(old_since, latest), old_used
    end
    if #stored > 32 then
      carry, kept_until, carried, clear, lapses, dirty = read_carry(stored:sub(33), period, end_of)
    end
    dirty = (dirty or stepped) and verb ~= STATUS
  end

  local wait, change = 0, n
  if verb == TAKE then
    local excess = used + carried + n - limit
    if excess > 0 then
      wait, write = math.min(lapse_of(lapses, excess), math.max(ends, clear)) - now, false
    end
  elseif verb == REFUND then
    change = at >= since and -math.min(n, used) or 0
  elseif verb == LEASE then
    life = math.min(life, ends - now)
    n = math.max(math.floor(math.min(n, asked * life + 0.5, (limit - used - carried) / 2)), 0)
    change = n
  end

  if write and change ~= 0 then used, dirty = math.min(used + change, 4e15), true end
  if used > 0 then
    if ends > clear then clear = ends end
    if ends > kept_until then kept_until = ends end
  end
  if dirty and kept_until > 0 then
    call('SET', key, pack('<dddd', since, latest, used, stored_period) .. carry, 'PXAT', expiry(kept_until - 1))
  elseif dirty then
    call('DEL', key)
  end
  return wait, clear > 0 and clear - now or 0, used + carried
end
