-- Runs each command that a decision can need, on a key of its own, and names the first that fails.
-- The first write adds data, since a server that is out of memory refuses only such a write.
local key = KEYS[1]
local commands = {
  {'TIME'},
  {'SET', key, '', 'PX', '1000'},
  {'GET', key},
  {'DEL', key},
  {'ZADD', key, '0', ''},
  {'ZRANGE', key, '0', '0'},
  {'ZRANGEBYSCORE', key, '0', '0'},
  {'ZCOUNT', key, '0', '0'},
  {'ZREM', key, ''},
  {'ZREMRANGEBYSCORE', key, '0', '0'},
  {'PEXPIREAT', key, '1'},
  {'UNLINK', key},
}
for _, command in ipairs(commands) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    redis.pcall('DEL', key)
    return redis.error_reply('ERR a script cannot run ' .. command[1] .. ': ' .. reply.err)
  end
end
return 1
