-- Shared by every script.

local call, pack, read, sub = redis.call, struct.pack, struct.unpack, string.sub
local floor, min, max = math.floor, math.min, math.max

-- A first key that is only a hash tag has done its work, which was to lead a proxy here.
if string.find(KEYS[1], '^ng1:{[^}]*}$') then table.remove(KEYS, 1) end

-- No clock steps back by a century, so a value with a time this far ahead is corrupt.
local FAR_AHEAD_MS = 100 * 366 * 86400000

-- One section of INFO, or nil where scripts may not call it.
local function info(section)
  local succeeded, text = pcall(call, 'INFO', section)
  if succeeded and type(text) == 'string' then return text end
end

-- Always Redis's own clock, as the limiters' differ. Some services refuse TIME, and INFO shows it too.
local function clock_ms()
  local time = redis.pcall('TIME')
  if not time.err then return time[1] * 1000 + floor(time[2] / 1000) end
  local micros = string.match(info('server') or '', 'server_time_usec:(%d+)')
  if not micros then error('a script cannot call TIME, nor read the time from INFO: ' .. time.err, 0) end
  return floor(micros / 1000)
end

-- The code of a failed write, or nil. Redis 6.2 buries it in the text, and Dragonfly has words for OOM.
local function failure(reply)
  if type(reply) ~= 'table' or not reply.err then return nil end
  if string.find(reply.err, 'Out of memory', 1, true) then return 'OOM' end
  for _, code in ipairs({'OOM', 'READONLY', 'WRONGTYPE'}) do
    if string.find(reply.err, code .. ' ', 1, true) then return code end
  end
  return 'ERR'
end

local function error_from(reply)
  return redis.error_reply(failure(reply) .. ' ' .. reply.err)
end

