-- Costs by time, oldest first: six bytes of total, then entries of six bytes of time and four of cost.
--
-- The text is never parsed whole. Live entries are text[head, tail), then the newest one, held in `at` and `cost`.

local ENTRY, BYTES, MAX_COST = '>I6I4', 10, 4294967295
local log = {}

local function pop_newest(state)
  if state.head < state.tail then
    state.tail = state.tail - BYTES
    state.at, state.cost = read(ENTRY, state.text, state.tail)
  else
    state.at, state.cost, state.total = 0, 0, 0
  end
end

-- Most often the newest entry is still in the text, and nothing need be copied.
local function push_newest(state)
  local text, tail = state.text, state.tail
  if tail < #text then
    local at, cost, next = read(ENTRY, text, tail)
    if at == state.at and cost == state.cost then
      state.tail = next
      return
    end
  end
  state.text = sub(text, state.head, tail - 1) .. pack(ENTRY, state.at, state.cost)
  state.head, state.tail = 1, #state.text + 1
end

-- Entries count for `life` milliseconds. If the newest is after `horizon`, the log is rewound to `stamp`.
function log.load(text, first, life, horizon, stamp)
  local state = {text = text, head = 1, tail = 1, at = 0, cost = 0, total = 0, life = life}
  local size = #text
  if first > size then return state end
  if (size - first) % BYTES ~= 5 then return nil end
  local total, head = read('>I6', text, first)
  local newest = head < size and read('>I6', text, size + 1 - BYTES) or 0
  if newest > now + FAR_AHEAD_MS then return nil end
  if newest > horizon then
    text = sub(text, 1, head - 1) .. require('rewind')(sub(text, head), BYTES, newest - stamp)
    state.text = text
  end
  while head < size do
    local at, cost = read(ENTRY, text, head)
    if at + life > now then break end
    total, head = total - cost, head + BYTES
  end
  state.head, state.tail, state.total = head, size + 1, total
  pop_newest(state)
  if state.total < state.cost then return nil end
  return state, newest > horizon
end

-- The entry at `position`, which starts at `head` and grows by what this returns third; nil past the newest.
function log.entry(state, position)
  if position < state.tail then return read(ENTRY, state.text, position) end
  if position == state.tail and state.cost > 0 then return state.at, state.cost, position + BYTES end
end

-- Keeps at most `most` entries.
function log.add(state, at, cost, most)
  if cost == 0 then return end
  if state.cost > 0 and state.at >= at then
    if state.cost + cost > MAX_COST then cost = MAX_COST - state.cost end
    state.cost = state.cost + cost
  else
    if state.cost > 0 then
      push_newest(state)
      while state.tail - state.head >= most * BYTES do
        state.total, state.head = state.total - read('>I4', state.text, state.head + 6), state.head + BYTES
      end
    end
    state.at, state.cost = at, cost
  end
  state.total = state.total + cost
end

-- As `add`, for a cost that may be older than the newest entry.
function log.insert(state, at, cost, most)
  if at >= state.at or state.cost == 0 then return log.add(state, at, cost, most) end
  local text, head, after = state.text, state.head, state.tail
  while after > head and read('>I6', text, after - BYTES) > at do after = after - BYTES end
  local before, held = after, 0
  if after > head and read('>I6', text, after - BYTES) == at then
    before, held = after - BYTES, read('>I4', text, after - 4)
  elseif state.tail - head >= most * BYTES then
    -- With no room, it counts from a little later.
    return log.add(state, at, cost, most)
  end
  local sum = min(held + cost, MAX_COST)
  state.text = sub(text, head, before - 1) .. pack(ENTRY, at, sum) .. sub(text, after, state.tail - 1)
  state.head, state.tail, state.total = 1, #state.text + 1, state.total + sum - held
end

-- Loads, adds at `added_at` and saves in one step. Nil if the total would pass `limit`, or for anything unusual.
function log.admit(text, tag, life, cost, limit, added_at)
  local total, head, size = 0, 1, #text
  if size > 0 then
    -- The tag and the total are seven bytes. A log of `limit` entries may need trimming.
    if size % BYTES ~= 7 or size < BYTES or size > limit * BYTES then return nil end
    local stored_tag, at, spent
    stored_tag, total, at, spent, head = read('>c1I6I6I4', text)
    local newest_at, newest = read(ENTRY, text, size + 1 - BYTES)
    if stored_tag ~= tag or newest_at >= added_at or newest_at + life <= now then return nil end
    while at + life <= now do
      total = total - spent
      at, spent, head = read(ENTRY, text, head)
    end
    if newest == 0 or total < newest then return nil end
  end
  if cost == 0 or total + cost > limit then return nil end
  return pack('>c0I6c0I6I4', tag, total + cost, sub(text, head - BYTES), added_at, cost)
end

function log.remove(state, at, cost)
  if state.at == at then
    cost = min(cost, state.cost)
    state.cost, state.total = state.cost - cost, state.total - cost
    if state.cost == 0 then pop_newest(state) end
    return
  end
  local text = state.text
  for position = state.tail - BYTES, state.head, -BYTES do
    local entry_at, held = read(ENTRY, text, position)
    if entry_at < at then return end
    if entry_at == at then
      local rest = held > cost and pack(ENTRY, at, held - cost) or ''
      state.text = sub(text, state.head, position - 1) .. rest .. sub(text, position + BYTES, state.tail - 1)
      state.head, state.tail, state.total = 1, #state.text + 1, state.total - min(cost, held)
      return
    end
  end
end

function log.expires(state)
  return state.cost > 0 and state.at + state.life or 0
end

function log.save(state, tag)
  if state.cost == 0 then return tag end
  local older = sub(state.text, state.head, state.tail - 1)
  return tag .. pack('>I6', state.total) .. older .. pack(ENTRY, state.at, state.cost)
end

return log
