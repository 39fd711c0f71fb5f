-- Notes that an operator has just reset some counts, so that `report.lua` drops their older admissions.
-- KEYS[1] is the list. ARGV[1] is its life, and ARGV[2] the counts' names, of eight bytes each.

local MOST_RESETS = 1024

local now, notes = clock_ms(), call('MGET', KEYS[1])[1] or ''
for position = 1, #ARGV[2], 8 do
  notes = with_note(notes, sub(ARGV[2], position, position + 7), now, MOST_RESETS)
end
return redis.pcall('SET', KEYS[1], notes, 'PX', ARGV[1]).err and 0 or 1
