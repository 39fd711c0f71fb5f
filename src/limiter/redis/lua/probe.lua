-- Calls every command that a decision does, on a key that never exists, so it changes nothing.
--
-- The reply is the time; the server's run ID; why no index can be trusted here; and the rights for the feeds that
-- the user lacks. Each text may be empty.

local key = KEYS[1]

for _, command in ipairs({{'MGET', key}, {'PTTL', key}, {'PEXPIRE', key, '0'}}) do
  local reply = redis.pcall(unpack(command))
  if failure(reply) then
    return redis.error_reply(failure(reply) .. ' a script cannot call ' .. command[1] .. ': ' .. reply.err)
  end
end

-- Redis 6.2 cannot be asked.
local function is_denied(command)
  local succeeded, is_allowed = pcall(function() return redis.acl_check_cmd(unpack(command)) end)
  return succeeded and not is_allowed
end

local lacking = {}
for _, command in ipairs({
  {'del', key}, {'xadd', key, '*', 'a', 'b'}, {'xrange', key, '-', '+'}, {'xrevrange', key, '+', '-'},
  {'xtrim', key, 'MAXLEN', '0'},
}) do
  if is_denied(command) then lacking[#lacking + 1] = '+' .. command[1] end
end

local server = info('server') or ''
local _, doubt = read_lineage()
if string.find(server, 'dragonfly_version:', 1, true) then
  doubt = 'it is Dragonfly, which keeps its replication ID through a failover'
end
return {clock_ms(), string.match(server, 'run_id:(%x+)') or '', doubt or '', table.concat(lacking, ' ')}
