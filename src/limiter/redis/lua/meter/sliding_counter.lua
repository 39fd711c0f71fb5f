-- The twin of the engine's `meter/sliding_counter.rs`.

local PARTS, MAX_ENTRIES = 10, 24
local log, muldiv = require('log'), require('muldiv')

local function step(meter)
  return math.ceil(meter.window / PARTS)
end

return {
  load = function(value, first, meter)
    return log.load(value, first, meter.window + step(meter), now, now - now % step(meter))
  end,

  wait = function(state, meter, cost)
    local room, newer, position, oldest_from = meter.limit - cost, state.total, state.head, now
    if newer <= room then return 0 end
    while room >= 0 do
      local at, spent
      at, spent, position = log.entry(state, position)
      if not at then break end
      newer = newer - spent
      if newer <= room then
        return max(at + state.life - muldiv(step(meter), room - newer, spent), oldest_from) - now
      end
      oldest_from = at + state.life
    end
    return meter.window
  end,

  spend = function(state, meter, cost) log.add(state, now - now % step(meter), cost, MAX_ENTRIES) end,
  refund = function(state, meter, cost, _, spent_at) log.remove(state, spent_at - spent_at % step(meter), cost) end,
  expires = log.expires,
  save = log.save,
}
