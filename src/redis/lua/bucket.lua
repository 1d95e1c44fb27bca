-- The token bucket and the leaky bucket, which differ only in the backlog that the caller allows.
--
-- The state is the time at which all permits are paid for. Times here are whole microseconds and a
-- `part` in units of 1/`per` microsecond, in which a permit's cost is whole, so nothing is rounded.
-- Returns the wait and the backlog.
local function bucket(key, rule, write)
  -- `gap` is one permit's cost as a plain double. `debt` starts as the backlog of a missing key.
  local per, gap, burst, period, slack, cost, cost_part, allow, allow_part, debt, part =
    unpack('<ddddddddddd', rule)
  local stored, dirty = call('GET', key), false
  if stored then
    local paid, paid_part, written, old_per, old_gap, old_burst = unpack('<dddddd', stored)
    debt, part = paid - now, paid_part
    if debt < 0 then
      debt, part = 0, 0
    elseif old_gap ~= gap or old_burst ~= burst or old_per ~= per then
      -- Another quota wrote this. Permits that fit both bursts stay permits; the rest stay time.
      local used = (debt + part / old_per) / old_gap
      local kept = math.min(used, burst, old_burst)
      local backlog = kept * gap + (used - kept) * old_gap
      if backlog <= (kept * gap + math.max(period, (used - old_burst) * gap)) * (1 + 1e-14) then
        dirty = verb ~= STATUS
      else
        -- That would lock the key out for longer than the new quota can. Forgiving the excess is
        -- not stored by a refusal, or a node still on the old quota would find a fresh burst.
        local since = math.max(now - written, 0)
        backlog = math.max(kept * gap + math.max(period, (used + since / old_gap - old_burst) * gap) - since, 0)
      end
      -- Rounded up, but not for the error of the doubles above.
      backlog = math.min(backlog, 3e15)
      debt = math.floor(backlog)
      part = math.ceil((backlog - debt - backlog * 1e-15) * per)
      if part >= per then debt, part = debt + 1, 0 elseif part <= 0 then part = 0 end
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
    debt, part = debt + cost, part + cost_part
    if part >= per then debt, part = debt + 1, part - per end
    -- Forced debt stops at 95 years, which keeps `now + debt` under 2^53.
    if debt < 0 then debt, part = 0, 0 elseif debt > 3e15 then debt = 3e15 end
  end
  if write or dirty then
    if debt + part > 0 then
      call('SET', key, pack('<dddddd', now + debt, part, now, per, gap, burst), 'PXAT', expiry(now + debt))
    else
      call('DEL', key)
    end
  end
  return wait, debt, part
end
