-- A script is this file, carry.lua if it has a window, each algorithm in use, then decide.lua.
--
-- Lua's numbers are doubles, whole up to 2^53, and its default formatting keeps only 14 digits. So
-- time is in microseconds, and arguments, state and replies are packed little-endian doubles.
--
-- An algorithm is `function(key, rule, write)`. It applies the verb to the state at `key`, stores
-- the result if `write` is set and the verb passes, and returns the wait (zero if the verb passes)
-- and two numbers that describe the state. It reads everything before it writes anything, since an
-- error does not undo a write.
local TAKE, STATUS, CHARGE, REFUND, LEASE = 1, 2, 3, 4, 5
local call, pack, unpack, format = redis.call, struct.pack, struct.unpack, string.format

-- `at` is when a refunded permit was granted. `life` is how long a lease may be served from. Each
-- limit may lower a lease's `n` and `life`; `asked` keeps the permits per microsecond it asked for.
local verb, n, at, life = unpack('<dddd', ARGV[1])
local asked = n / life

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- Redis removes a key once this millisecond is over, so it never goes before `time`.
local function expiry(time)
  return format('%.0f', (time - time % 1000) / 1000 + 1)
end
