-- Sets KEYS[1] to ARGV[2] for ARGV[3] milliseconds if it holds ARGV[1]. Returns what it held, '' for nothing.

local held = call('MGET', KEYS[1])[1] or ''
if held == ARGV[1] and ARGV[2] ~= '' then call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return held
