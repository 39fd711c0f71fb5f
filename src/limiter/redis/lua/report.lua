-- Counts what a worker admitted alone, each at its own time. `allowance/report.rs` writes ARGV[1].
--
-- KEYS are the receipts, the operators' resets, and then the counts. The reply lists the counts that are high, by their
-- positions from 1.

-- On a cluster every worker of the fleet may have one beside a client's keys.
local MOST_RECEIPTS = 1024

local program = ARGV[1]
local sender, number, receipt_life, meter_count, at = read('>c8I4I4H', program)
local meters = {}
for i = 1, meter_count do
  local code, limit, window
  code, limit, window, at = read('>c2I4I6', program, at)
  meters[i] = {algorithm = require(code), limit = limit, window = window, offset = 0}
end

local values = call('MGET', unpack(KEYS))
local receipts, resets = values[1] or '', values[2]
local is_new = number > (find_note(receipts, sender) or 0)

-- Redis checks its memory only until a script first writes. So either this fails, or all is stored.
if is_new then
  local life = string.format('%d', max(receipt_life, call('PTTL', KEYS[1])))
  local outcome = redis.pcall('SET', KEYS[1], with_note(receipts, sender, number, MOST_RECEIPTS), 'PX', life)
  if outcome.err then return error_from(outcome) end
end

-- The long way, which takes `count` admissions from `first` on. Returns the value, its life, and whether it is high.
local function insert(stored, meter, first, count, reset_at)
  local algorithm, tag, value = meter.algorithm, sub(stored, 1, 1), stored
  if tag == UNSETTLED and #stored >= 7 then
    tag = sub(stored, 1, 7)
  elseif tag ~= SETTLED then
    tag, value = SETTLED, ''
  end
  local state = algorithm.load(value, #tag + 1, meter) or algorithm.load('', 1, meter)
  for position = first, first + 8 * count - 1, 8 do
    local cost, age = read('>I4I4', program, position)
    if now - age > reset_at then algorithm.insert(state, meter, cost, now - age) end
  end
  return algorithm.save(state, tag), algorithm.expires(state, meter) - now, algorithm.used(state) > high_mark(meter)
end

local high, life_texts = {}, {}
for index = 3, #KEYS do
  local name_at, which, count, cost, age = at, read('>HHI4I4', program, at + 8)
  local meter, stored, first = meters[which], values[index] or '', at + 12
  at = first + 8 * count
  local reset_at = resets and find_note(resets, sub(program, name_at, name_at + 7)) or 0
  local shortcut, value, life, is_high = meter.algorithm.admit
  if shortcut and is_new and count == 1 and reset_at == 0 then
    value = shortcut(stored, SETTLED, meter, cost, high_mark(meter), now - age)
    -- A little too long, which does no harm, and is the same for every key.
    life = meter.window
  end
  if not value then value, life, is_high = insert(stored, meter, first, is_new and count or 0, reset_at) end
  if is_high then high[#high + 1] = index - 2 end
  if is_new and life > 0 then
    life_texts[life] = life_texts[life] or string.format('%d', life)
    call('SET', KEYS[index], value, 'PX', life_texts[life])
  end
end
return high
