-- The token bucket and the leaky bucket, which differ only in the backlog that the caller allows.
--
-- The state is the time at which all permits are paid for. Times here are whole microseconds and a
-- `part` in units of 1/`per` microsecond, in which a permit's cost is whole, so nothing is rounded.
-- Behind it are the unpaid states that other quotas left, newest first. A quota that comes back
-- owes at least what it left, whatever was forgiven meanwhile. Returns the wait and the backlog.

-- One quota's state, and whether it was dated anew because the clock has stepped back.
local function read_bucket(stored, position, period)
  local paid, part, written, per, gap, burst = unpack('<dddddd', stored, position)
  local stepped, forgiven
  if written > now then stepped, forgiven = stepped_back(written, math.max(period, gap * burst)) end
  if stepped then paid, written = paid - (written - now) - (forgiven and math.ceil(gap * burst) or 0), now end
  if forgiven then part = 0 end
  return paid, part, written, per, gap, burst, stepped
end

local function bucket(key, rule, write)
  -- `gap` is one permit's cost as a plain double. `debt` starts as the backlog of a missing key.
  local per, gap, burst, period, slack, cost, cost_part, allow, allow_part, debt, part =
    unpack('<ddddddddddd', rule)
  local stored, dirty = call('GET', key), false
  local others, kept_until, spent = '', 0, now
  if stored then
    local paid, paid_part, written, old_per, old_gap, old_burst, stepped = read_bucket(stored, 1, period)
    local is_own = old_gap == gap and old_burst == burst and old_per == per
    debt, part, spent, dirty = paid - now, paid_part, written, stepped
    if debt < 0 then
      debt, part = 0, 0
    elseif not is_own then
      -- Another quota wrote this. Permits that fit both bursts stay permits; the rest stay time.
      -- A refusal stores the result too, so that its wait runs at the new rate.
      dirty = true
      local used = (debt + part / old_per) / old_gap
      local kept = math.min(used, burst, old_burst)
      local backlog = kept * gap + (used - kept) * old_gap
      if gap >= old_gap and key:sub(-3, -2) == 'lb' then
        -- A leaky bucket's backlog is turns that callers hold, and a slower rate moves none of them.
        backlog = debt + part / old_per
      elseif backlog > (kept * gap + math.max(period, (used - old_burst) * gap)) * (1 + 1e-14) then
        -- That would lock the key out for longer than the new quota can. The excess is forgiven.
        local since = math.max(now - written, 0)
        backlog = math.max(kept * gap + math.max(period, (used + since / old_gap - old_burst) * gap) - since, 0)
      end
      -- Rounded up, but not for the error of the doubles above.
      backlog = math.min(backlog, 3e15)
      debt = math.floor(backlog)
      part = math.ceil((backlog - debt - backlog * 1e-15) * per)
      if part >= per then debt, part = debt + 1, 0 elseif part <= 0 then part = 0 end
    end
    for position = is_own and 49 or 1, #stored, 48 do
      paid, paid_part, written, old_per, old_gap, old_burst, stepped = read_bucket(stored, position, period)
      dirty = dirty or stepped
      if old_gap == gap and old_burst == burst and old_per == per then
        if paid - now > debt or paid - now == debt and paid_part > part then
          debt, part, spent = paid - now, paid_part, written
        end
      elseif paid >= now and #others < 31 * 48 then
        others = others .. pack('<dddddd', paid, paid_part, written, old_per, old_gap, old_burst)
        kept_until = math.max(kept_until, paid)
      end
    end
  end

  local wait = 0
  if verb == TAKE then
    wait = debt - allow + (part > allow_part and 1 or 0)
    if wait > 0 then write = false else wait = 0 end
  elseif verb == REFUND then
    -- `allow` is where this permit left the queue's end. Past it, a later caller holds a slot,
    -- unless the queue has emptied into a token bucket's burst. `slack` is that burst.
    local behind = now + debt - allow
    local is_last = behind < 0 or behind == 0 and part <= allow_part
    write = write and stored and (is_last or debt + part / per <= slack)
    cost, cost_part = -cost - 1, per - cost_part
  elseif verb == LEASE then
    -- Charged as if taken when the lease ends, so that the bucket cannot refill behind permits
    -- that are not yet spent. `cost` is that of one permit and `allow` that of the burst.
    local start, start_part = debt, part
    if start < life then start, start_part = life, 0 end
    n = math.max(math.min(n, math.floor((allow - start - start_part / per) / gap / 2)), 0)
    write = write and n > 0
    if write then
      local parts = n * cost_part
      debt, part, cost, cost_part = start, start_part, n * cost + (parts - parts % per) / per, parts % per
    end
  end

  if write then
    debt, part, spent = debt + cost, part + cost_part, now
    if part >= per then debt, part = debt + 1, part - per end
    -- Forced debt stops at 95 years, which keeps `now + debt` under 2^53.
    if debt < 0 then debt, part = 0, 0 elseif debt > 3e15 then debt = 3e15 end
  end
  if write or dirty and verb ~= STATUS then
    if debt + part > 0 or kept_until > 0 then
      local paid = now + debt
      local state = pack('<dddddd', paid, part, spent, per, gap, burst) .. others
      call('SET', key, state, 'PXAT', expiry(paid > kept_until and paid or kept_until))
    else
      call('DEL', key)
    end
  end
  return wait, debt, part
end
