-- The twin of the engine's `meter/fixed_window.rs`.

local FORMAT, BYTES, MAX_COUNT = '>I6I4', 10, 4294967295

local function ends(meter, at)
  return at - (at - meter.offset) % meter.window + meter.window
end

return {
  load = function(value, first, meter)
    local text = sub(value, first)
    if #text == BYTES then
      local at, count = read(FORMAT, text)
      if ends(meter, at) > now and at <= now + FAR_AHEAD_MS then
        return {at = min(at, now), count = count}, at > now
      end
    end
    return {at = 0, count = 0}
  end,

  wait = function(state, meter, cost)
    if cost > meter.limit then return meter.window end
    return state.count + cost > meter.limit and ends(meter, state.at) - now or 0
  end,

  spend = function(state, _, cost)
    state.at, state.count = now, min(state.count + cost, MAX_COUNT)
  end,

  insert = function(state, meter, cost, at)
    if ends(meter, at) > now then state.at, state.count = max(state.at, at), min(state.count + cost, MAX_COUNT) end
  end,

  used = function(state) return state.count end,

  refund = function(state, meter, cost, _, spent_at)
    if ends(meter, spent_at) == ends(meter, state.at) then state.count = max(state.count - cost, 0) end
  end,

  expires = function(state, meter) return state.count > 0 and ends(meter, state.at) or 0 end,
  save = function(state, tag) return state.count > 0 and tag .. pack(FORMAT, state.at, state.count) or tag end,
}
