-- What a window keeps of the permits that were granted under another period.
--
-- A carry is a row of triples: the time of the latest grant, the count, and when the period that
-- granted them lets them go. They are stored until then whoever calls, so a short period cannot
-- erase a long one's memory. A caller counts them for no longer than its own period, so a long
-- period cannot lock out a short one.
--
-- Returns the row to store, when all of it may go, the count for this caller, when that is zero, and
-- a list of {lapse, count}. `aligned` is for a fixed window.
local function read_carry(row, period, aligned)
  local groups, by_end = {}, {}
  for position = 1, #row, 24 do
    local time, count, ends = unpack('<ddd', row, position)
    local group = by_end[ends]
    if group then
      group[1], group[2] = math.max(group[1], time), math.min(group[2] + count, 4e15)
    elseif ends > now and count > 0 then
      by_end[ends] = {time, count, ends}
      groups[#groups + 1] = by_end[ends]
    end
  end
  local kept_until, total, clear, lapses = 0, 0, 0, {}
  for index, group in ipairs(groups) do
    local time, count, ends = group[1], group[2], group[3]
    groups[index], kept_until = pack('<ddd', time, count, ends), math.max(kept_until, ends)
    local lapse = math.min(ends, time + period - (aligned and time % period or 0))
    if lapse > now then
      total, clear, lapses[#lapses + 1] = total + count, math.max(clear, lapse), {lapse, count}
    end
  end
  return table.concat(groups), kept_until, total, clear, lapses
end

-- The wait until `excess` of the permits in a list of {lapse, count} have lapsed.
local function wait_for(lapses, excess)
  table.sort(lapses, function(a, b) return a[1] < b[1] end)
  for index, entry in ipairs(lapses) do
    excess = excess - entry[2]
    if excess <= 0 or index == #lapses then return entry[1] - now end
  end
end
