-- Reads each key and writes it back a little longer, and decides nothing: the least that a batch could cost Redis.

local values = redis.call('MGET', unpack(KEYS))
for index, key in ipairs(KEYS) do
  redis.call('SET', key, (values[index] or '') .. '0123456789', 'PX', ARGV[1])
end
return true
