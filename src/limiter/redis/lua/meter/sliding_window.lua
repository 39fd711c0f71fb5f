-- The twin of the engine's `meter/sliding_window.rs`.

local EXACT_UP_TO, SPARE_ENTRIES = 1000, 200
local log = require('log')

local function round_up(meter, at)
  return at + -at % max(floor(meter.window / 100), 1)
end

local function stamp(meter, at)
  return meter.limit <= EXACT_UP_TO and at or round_up(meter, at)
end

local function most_entries(meter)
  return min(meter.limit, EXACT_UP_TO) + SPARE_ENTRIES
end

return {
  load = function(value, first, meter)
    return log.load(value, first, meter.window, round_up(meter, now), stamp(meter, now))
  end,

  wait = function(state, meter, cost)
    local excess, position = state.total + cost - meter.limit, state.head
    if excess <= 0 then return 0 end
    while cost <= meter.limit do
      local at, spent
      at, spent, position = log.entry(state, position)
      if not at then break end
      excess = excess - spent
      if excess <= 0 then return at + meter.window - now end
    end
    return meter.window
  end,

  spend = function(state, meter, cost) log.add(state, stamp(meter, now), cost, most_entries(meter)) end,

  insert = function(state, meter, cost, at)
    if at + meter.window > now then log.insert(state, stamp(meter, at), cost, most_entries(meter)) end
  end,

  admit = function(value, tag, meter, cost, most, at)
    return meter.limit <= EXACT_UP_TO and log.admit(value, tag, meter.window, cost, most, at or now), meter.window
  end,

  used = function(state) return state.total end,
  refund = function(state, meter, cost, _, spent_at) log.remove(state, stamp(meter, spent_at), cost) end,
  expires = log.expires,
  save = log.save,
}
