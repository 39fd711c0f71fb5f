-- Deletes entries of the stream KEYS[1]. ARGV is a count, followed by their IDs. Returns how many are left.

local count = tonumber(ARGV[1])
if count > 0 then call('XDEL', KEYS[1], unpack(ARGV, 2, count + 1)) end
return call('XLEN', KEYS[1])
