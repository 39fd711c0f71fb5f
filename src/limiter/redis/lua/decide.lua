-- Applies settlements, then decides questions. `decide.rs` writes ARGV[1] and reads the reply.
--
-- An algorithm is a table of functions over one key's state:
--   load(value, first, meter) -> state, from the bytes at `first` on (none for no history); nil if they are corrupt.
--     A state that is ahead of the clock is rewound, as by the engine's `Meter::rewind`, and then true follows it.
--   wait(state, meter, cost, item) -> milliseconds
--   spend(state, meter, cost, item) -> a delay in milliseconds, or nil
--   refund(state, meter, cost, item, spent_at)
--   expires(state, meter) -> the time from which the state is as good as empty
--   save(state, tag) -> the tag, then the state's bytes
--   admit(value, tag, meter, cost, most, at or nil) -> the value after an admission, and its life; or nil, to be asked the long way.
--     It is optional, and spares the commonest question its tables. The count must stay within `most`.
--   used(state) -> the count; and insert(state, meter, cost, at), for `report.lua`. Only algorithms with a reserve have them.
-- Lua hashes every string that it makes, so a long value is passed whole, not cut from its tag.

local QUESTION, CHARGE, CHARGE_BYTES = '>BBHHI4I4BB', '>HHI4I4BB', 14
local SPEND, RESET = 0, 2
local PEEK, FORCE, KEEP_RESERVE, OPEN_RESERVE = 1, 2, 3, 4
local WAIT, PROVISIONAL_WAIT, DELAY, NO_VERDICT, LEFT, HELD, HIGH = 0, 1, 2, 3, 4, 5, 6
local ROLLBACK_MS = 250

local program = ARGV[1]

local meters = {}
local meter_count, settlement_count, start = read('>HH', program)
for i = 1, meter_count do
  local code, limit, window, offset, burst, refundable, low
  code, limit, window, offset, burst, refundable, low, start = read('>c2I4I6I6I4BI4', program, start)
  meters[i] = {
    algorithm = require(code), limit = limit, window = window, offset = offset, burst = burst,
    refundable = refundable == 1, low = low,
  }
end

local values = call('MGET', unpack(KEYS))
-- By key. A key that only `admit` has touched has a new value and a life, but no cell.
local cells, admitted, lives

-- A key is parsed once, however many questions it has, unless their meters differ.
local function open(index, meter)
  local cell, value, first = cells[index], '', 2
  if not cell then
    local stored = admitted[index] or values[index]
    local tag = stored and sub(stored, 1, 1)
    cell = {meter = false, state = false, changed = admitted[index] ~= nil, unsettled = 0}
    cells[index] = cell
    if admitted[index] then cell.kept_until = now + lives[index] end
    if tag == SETTLED then
      value = stored
    elseif tag == UNSETTLED and #stored >= 7 then
      value, cell.unsettled, first = stored, read('>I6', stored, 2)
      -- Only a clock that has stepped back leaves it further ahead.
      if cell.unsettled > now + ROLLBACK_MS then cell.unsettled = 0 end
    end
  elseif cell.meter == meter then
    return cell
  else
    local algorithm = cell.meter.algorithm
    value = algorithm.save(cell.state, SETTLED)
    cell.kept_until = max(cell.kept_until or 0, algorithm.expires(cell.state, cell.meter))
  end
  local load = meter.algorithm.load
  local state, rewound = load(value, first, meter)
  cell.meter, cell.state = meter, state or load('', 1, meter)
  if rewound then cell.rewound = true end
  return cell
end

-- The short way, for a key's first question. Returns whether that is decided.
local function admit(index, meter, cost, mode)
  local shortcut = meter.algorithm.admit
  if not shortcut or meter.low > 0 or cells[index] or admitted[index] then return false end
  local most = mode >= KEEP_RESERVE and high_mark(meter) or meter.limit
  local value, life = shortcut(values[index] or '', SETTLED, meter, cost, most)
  if not value then return false end
  admitted[index], lives[index] = value, life
  return true
end

-- The largest cost that fits, if that is less than the meter's `low`.
local function left(state, meter)
  local wait, fits, too_much = meter.algorithm.wait, 0, meter.low
  if wait(state, meter, too_much, 0) == 0 then return nil end
  while too_much - fits > 1 do
    local middle = floor((fits + too_much) / 2)
    if wait(state, meter, middle, 0) == 0 then fits = middle else too_much = middle end
  end
  return fits
end

-- With `writable` false, whatever needs more memory is left undone.
local function decide(writable)
  cells, admitted, lives = {}, {}, {}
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
      cell.state, cell.changed, cell.kept_until = algorithm.load('', 1, meter), true, nil
    elseif writable then
      algorithm[change == SPEND and 'spend' or 'refund'](cell.state, meter, cost, item, min(spent_at, now))
      cell.changed = true
    end
  end

  -- After a stall the filter has decided without this verdict, and would never hand its charges back.
  if now > tonumber(ARGV[2]) and at <= #program then return {} end

  -- failed[group] is the ordinal at which the last question that failed in that group began.
  local failed = {}
  while at <= #program do
    local first, count, tentative, index, which, cost, item, group, mode, meter, cell = at + 2
    count, tentative, index, which, cost, item, group, mode = read(QUESTION, program, at)
    local is_plain = writable and count == 1 and tentative == 0 and mode ~= PEEK
    if not (is_plain and admit(index, meters[which], cost, mode)) then
      for i = 0, count - 1 do
        if i > 0 then index, which, cost, item, group, mode = read(CHARGE, program, first + i * CHARGE_BYTES) end
        meter = meters[which]
        cell = open(index, meter)
        local wait = meter.algorithm.wait(cell.state, meter, cost, item)
        if wait > 0 then
          failed[group] = ordinal
          note(ordinal + i, cell.unsettled > now and PROVISIONAL_WAIT or WAIT, wait)
        elseif mode == KEEP_RESERVE and meter.algorithm.used(cell.state) + cost + floor(meter.limit / 4) > meter.limit then
          failed[group] = ordinal
          note(ordinal + i, HELD, 0)
        end
      end
      -- Backwards, as the last charge is still at hand, and most questions have only one.
      for i = count - 1, 0, -1 do
        if i < count - 1 then
          index, which, cost, item, group, mode = read(CHARGE, program, first + i * CHARGE_BYTES)
          meter = meters[which]
          cell = open(index, meter)
        end
        if mode == FORCE or (mode ~= PEEK and failed[0] ~= ordinal and failed[group] ~= ordinal) then
          if writable then
            local delay = meter.algorithm.spend(cell.state, meter, cost, item)
            cell.changed = true
            if tentative == 1 then cell.unsettled = now + ROLLBACK_MS end
            if delay and delay > 0 then note(ordinal + i, DELAY, delay) end
          else
            note(ordinal + i, NO_VERDICT, 0)
          end
        end
        if mode >= KEEP_RESERVE and meter.algorithm.used(cell.state) > high_mark(meter) then note(ordinal + i, HIGH, 0) end
        local little = meter.low > 0 and failed[0] ~= ordinal and left(cell.state, meter)
        if little then note(ordinal + i, LEFT, little) end
      end
    end
    at, ordinal = first + count * CHARGE_BYTES, ordinal + count
  end
  return reply
end

-- Redis checks its memory only until a script first writes. So every SET comes before any other write:
-- either the first one fails and nothing has changed, or all succeed.
local function store(writable)
  local keys, try, later, life_text, last_life = KEYS, redis.pcall, nil, nil, nil
  for index = 1, #keys do
    local cell, value, life = cells[index], admitted[index], lives[index]
    if cell then
      local algorithm = cell.meter.algorithm
      local tag = cell.unsettled > now and UNSETTLED .. pack('>I6', cell.unsettled) or SETTLED
      life = max(algorithm.expires(cell.state, cell.meter), cell.kept_until or 0) - now
      value = (cell.changed or cell.rewound) and life > 0 and writable and algorithm.save(cell.state, tag)
    end
    if value then
      if life ~= last_life then last_life, life_text = life, string.format('%d', life) end
      local outcome = try('SET', keys[index], value, 'PX', life_text)
      if outcome.err then return outcome end
    elseif cell and values[index] then
      local ttl = cell.changed and -1 or call('PTTL', keys[index])
      -- The slack is for Redis's two clocks, which may differ within a script.
      local is_wrong = ttl + 10 < life
      -- A full Redis cannot store a rewound state, which then never ages. So the key must expire in its stead.
      if cell.rewound then is_wrong = ttl > life end
      if ttl < 0 or is_wrong then
        later = later or {}
        later[keys[index]] = max(life, 0)
      end
    end
  end
  if not later then return end
  for key, life in pairs(later) do
    call('PEXPIRE', key, string.format('%d', life))
  end
end

local reply = decide(true)
local refusal = store(true)
if refusal and failure(refusal) == 'OOM' then
  reply = decide(false)
  store(false)
elseif refusal then
  return error_from(refusal)
end
return reply
