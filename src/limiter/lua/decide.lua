-- Applies settlements, then decides questions. `decide.rs` writes ARGV[1] and reads the reply.
--
-- An algorithm is a table of functions over one key's state:
--   load(text, meter) -> state, or nil when text is corrupt; '' is a key with no history
--   wait(state, meter, cost, item) -> milliseconds
--   spend(state, meter, cost, item) -> a delay in milliseconds, or nil
--   refund(state, meter, cost, item, spent_at)
--   expires(state, meter) -> the time from which the state is as good as empty
--   save(state) -> text

local SPEND, REFUND, RESET = 0, 1, 2
local PEEK, FORCE = 1, 2
local WAIT, PROVISIONAL_WAIT, DELAY, NO_VERDICT = 0, 1, 2, 3
-- A value's first byte. UNSETTLED is followed by the time until which its charges may be rolled back.
local SETTLED, UNSETTLED = '\241', '\242'
local ROLLBACK_MS = 250

local now, program, modules = clock_ms(), ARGV[1], {}

local function require(name)
  modules[name] = modules[name] or evaluate(name, require, now)
  return modules[name]
end

local meters = {}
local meter_count, settlement_count, start = read('>HH', program)
for i = 1, meter_count do
  local code, limit, window, burst, refundable
  code, limit, window, burst, refundable, start = read('>c2I4I6I4B', program, start)
  meters[i] = {algorithm = require(code), limit = limit, window = window, burst = burst, refundable = refundable == 1}
end

local values = call('MGET', unpack(KEYS))
local cells

-- A key is parsed once, however many questions it has, unless their meters differ.
local function open(index, meter)
  local cell = cells[index]
  if not cell then
    local value, text, unsettled = values[index], '', 0
    local tag = value and sub(value, 1, 1)
    if tag == SETTLED then
      text = sub(value, 2)
    elseif tag == UNSETTLED and #value >= 7 then
      text, unsettled = sub(value, 8), read('>I6', value, 2)
    end
    cell = {text = text, unsettled = unsettled, meter = false, state = false}
    cells[index] = cell
  elseif cell.meter == meter then
    return cell
  elseif not cell.text then
    cell.text = cell.meter.algorithm.save(cell.state)
    cell.kept_until = max(cell.kept_until or 0, cell.meter.algorithm.expires(cell.state, cell.meter))
  end
  local load = meter.algorithm.load
  cell.meter, cell.state = meter, load(cell.text, meter) or load('', meter)
  return cell
end

-- A change to `state` clears `text`. With `writable` false, whatever needs more memory is left undone.
local function decide(writable)
  cells = {}
  local reply, length, at, ordinal = {now}, 1, start, 0
  local function note(number, kind, value)
    reply[length + 1], reply[length + 2], reply[length + 3] = number, kind, value
    length = length + 3
  end

  for _ = 1, settlement_count do
    local index, which, cost, item, change, spent_at
    index, which, cost, item, change, spent_at, at = read('>HHI4I4BI6', program, at)
    local meter = meters[which]
    local cell, algorithm = open(index, meter), meter.algorithm
    if change == RESET then
      cell.state, cell.text, cell.kept_until = algorithm.load('', meter), false, nil
    elseif change == SPEND and writable then
      algorithm.spend(cell.state, meter, cost, item)
      cell.text = false
    elseif change == REFUND and writable then
      algorithm.refund(cell.state, meter, cost, item, spent_at)
      cell.text = false
    end
  end

  -- failed[group] is the ordinal at which the last question that failed in that group began.
  local failed, indexes, sizes, costs, items, groups, modes = {}, {}, {}, {}, {}, {}, {}
  while at <= #program do
    local count, tentative
    count, tentative, at = read('>BB', program, at)
    for i = 1, count do
      local index, which, cost, item, group, mode
      index, which, cost, item, group, mode, at = read('>HHI4I4BB', program, at)
      local meter = meters[which]
      local cell = open(index, meter)
      local wait = meter.algorithm.wait(cell.state, meter, cost, item)
      if wait > 0 then
        failed[group] = ordinal
        note(ordinal + i - 1, cell.unsettled > now and PROVISIONAL_WAIT or WAIT, wait)
      end
      indexes[i], sizes[i], costs[i], items[i], groups[i], modes[i] = index, meter, cost, item, group, mode
    end
    for i = 1, count do
      local mode, meter = modes[i], sizes[i]
      if mode == FORCE or (mode ~= PEEK and failed[0] ~= ordinal and failed[groups[i]] ~= ordinal) then
        if writable then
          local cell = open(indexes[i], meter)
          local delay = meter.algorithm.spend(cell.state, meter, costs[i], items[i])
          cell.text = false
          if tentative == 1 then cell.unsettled = now + ROLLBACK_MS end
          if delay and delay > 0 then note(ordinal + i - 1, DELAY, delay) end
        else
          note(ordinal + i - 1, NO_VERDICT, 0)
        end
      end
    end
    ordinal = ordinal + count
  end
  return reply
end

-- Redis checks its memory only until a script first writes. So every SET comes before any other write:
-- either the first one fails and nothing has changed, or all succeed.
local function store(writable)
  local later, life_text, last_life = nil, nil, nil
  for index = 1, #KEYS do
    local cell = cells[index]
    local algorithm = cell.meter.algorithm
    local life = max(algorithm.expires(cell.state, cell.meter), cell.kept_until or 0) - now
    local changed = not cell.text or cell.kept_until
    if changed and life > 0 and writable then
      if life ~= last_life then last_life, life_text = life, string.format('%d', life) end
      local tag = cell.unsettled > now and UNSETTLED .. pack('>I6', cell.unsettled) or SETTLED
      local outcome = redis.pcall('SET', KEYS[index], tag .. algorithm.save(cell.state), 'PX', life_text)
      if outcome.err then return outcome end
    elseif values[index] then
      local left = changed and -1 or call('PTTL', KEYS[index])
      -- The slack is for Redis's two clocks, which may differ within a script.
      if left < 0 or left + 10 < life then
        later = later or {}
        later[KEYS[index]] = max(life, 0)
      end
    end
  end
  for key, life in pairs(later or {}) do
    call('PEXPIRE', key, string.format('%d', life))
  end
end

local reply = decide(true)
local refusal = store(true)
if failure(refusal) == 'OOM' then
  reply = decide(false)
  store(false)
elseif refusal then
  return error_from(refusal)
end
return reply
