-- The sliding window. The state is the period, the total, the time of the latest grant and the
-- carry's length; the carry; then the end and the count of each slot that holds permits, oldest
-- first. A slot counts until one period after its end. Returns the wait, the time until nothing
-- counts, and the total.
local function sliding_window(key, rule, write)
  local limit, period, slot = unpack('<ddd', rule)
  local ends = now - now % slot + slot
  local slots, used, latest, dirty = '', 0, 0, false
  local carry, kept_until, carried, clear, lapses = '', 0, 0, 0, nil
  local stored = call('GET', key)
  if stored then
    local old_period, length
    old_period, used, latest, length = unpack('<dddd', stored)
    local first = 33 + length
    if length > 0 then carry = stored:sub(33, first - 1) end
    while first < #stored do
      local slot_end, count = unpack('<dd', stored, first)
      if old_period ~= period then
        carry = carry .. pack('<ddd', math.min(slot_end, latest), count, slot_end + old_period)
      elseif slot_end + period > now then
        break
      end
      used, first = used - count, first + 16
    end
    slots = stored:sub(first)
    if carry ~= '' then carry, kept_until, carried, clear, lapses = read_carry(carry, period) end
  end

  local wait, add = 0, n
  if verb == TAKE then
    local excess = used + carried + n - limit
    local left, position = excess, 1
    while left > 0 and position < #slots do
      local slot_end, count
      slot_end, count, position = unpack('<dd', slots, position)
      left, wait = left - count, slot_end + period - now
      if carried > 0 then lapses[#lapses + 1] = {slot_end + period, count} end
    end
    if excess > 0 then
      write = false
      if carried > 0 then wait = wait_for(lapses, excess) end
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
    n = math.max(math.floor(math.min(n, asked * life + 0.5, (limit - used - carried) / 2)), 0)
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
    if now + life > latest then latest = now + life end
  end
  if used > 0 then
    local lapse = last_end + period
    if lapse > clear then clear = lapse end
    if lapse > kept_until then kept_until = lapse end
  end
  if dirty and kept_until > 0 then
    local state = pack('<dddd', period, used, latest, #carry) .. carry .. slots
    call('SET', key, state, 'PXAT', expiry(kept_until - 1))
  elseif dirty then
    call('DEL', key)
  end
  return wait, clear > 0 and clear - now or 0, used + carried
end
