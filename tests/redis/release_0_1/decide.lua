-- Applies the verb to every limit, or to none. `limits` lists their functions, in the order of KEYS.
-- The reply is the time, a lease's permits and life, and then each limit's three numbers.
if not limits[2] then
  local wait, a, b = limits[1](KEYS[1], ARGV[2], verb ~= STATUS)
  return pack('<dddddd', now, n, life, wait, a, b)
end

local function apply(write)
  local answers, passed = '', true
  for i, limit in ipairs(limits) do
    local wait, a, b = limit(KEYS[i], ARGV[i + 1], write)
    answers, passed = answers .. pack('<ddd', wait, a, b), passed and wait == 0
  end
  return answers, passed
end

local answers, passed = apply(false)
if passed and verb ~= STATUS then answers = apply(true) end
return pack('<ddd', now, n, life) .. answers
