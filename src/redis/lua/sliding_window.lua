-- The sliding window. The state is a row of 16-byte pairs: the period and the total, then the end
-- and the count of each slot that holds permits, oldest first. A slot counts until one period after
-- its end. Returns the wait, the time until nothing counts, and the total.
local function sliding_window(key, rule, write)
  local limit, period, slot = unpack('<ddd', rule)
  local ends = now - now % slot + slot
  local slots, used, dirty = '', 0, false
  local stored = call('GET', key)
  if stored then
    local old_period, first
    old_period, used, first = unpack('<dd', stored)
    while first < #stored do
      local slot_end, count = unpack('<dd', stored, first)
      if slot_end + math.min(period, old_period) > now then break end
      used, first = used - count, first + 16
    end
    slots, dirty = stored:sub(first), old_period ~= period and verb ~= STATUS
  end

  local wait, add = 0, n
  if verb == TAKE then
    local excess, position = used + n - limit, 1
    while excess > 0 do
      local slot_end, count
      slot_end, count, position = unpack('<dd', slots, position)
      excess, wait, write = excess - count, slot_end + period - now, false
    end
  elseif verb == REFUND then
    add = 0
    for position = 1, write and #slots or 0, 16 do
      local slot_end, count = unpack('<dd', slots, position)
      if slot_end == at - at % slot + slot then
        local left = count > n and pack('<dd', slot_end, count - n) or ''
        slots = slots:sub(1, position - 1) .. left .. slots:sub(position + 16)
        used, dirty = used - math.min(n, count), true
        break
      end
    end
  elseif verb == LEASE then
    -- A lease ends with its slot, so its permits are spent in the slot that counts them.
    life = math.min(life, ends - now)
    n = math.max(math.floor(math.min(n, asked * life + 0.5, (limit - used) / 2)), 0)
    add = n
  end

  local last_end, last_count = 0, 0
  if used > 0 then last_end, last_count = unpack('<dd', slots, #slots - 15) end
  if write and add > 0 then
    -- Past 4e15 the total would lose digits. Older counts give way, since this one outlasts them.
    if used + add > 4e15 then slots, used, add, last_end, ends = '', 0, 4e15, 0, math.max(ends, last_end) end
    -- A last slot that ends later than ours means that the clock has stepped back.
    if last_end >= ends then
      slots = slots:sub(1, -17) .. pack('<dd', last_end, last_count + add)
    else
      slots, last_end = slots .. pack('<dd', ends, add), ends
    end
    used, dirty = used + add, true
  end
  if dirty then
    if used > 0 then
      call('SET', key, pack('<dd', period, used) .. slots, 'PXAT', expiry(last_end + period - 1))
    else
      call('DEL', key)
    end
  end
  return wait, used > 0 and last_end + period - now or 0, used
end
