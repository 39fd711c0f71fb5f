-- The twin of the engine's `meter/concurrency.rs`.

local WIDTH, MAX_ITEMS, REMEMBERED_MS, REMEMBERED_SLOTS = 10, 1000, 2000, 16
local recent = require('recent_items')(WIDTH)

return {
  load = function(value, first, meter)
    local text = sub(value, first)
    local split = (string.byte(text) or 0) * WIDTH + 1
    local released, released_rewound = recent.live(sub(text, 2, split), REMEMBERED_MS)
    local held, held_rewound = recent.live(sub(text, split + 1), meter.window)
    return released and held and {released = released, held = held}, released_rewound or held_rewound
  end,

  wait = function(state, meter, _, item) return recent.wait(state.held, meter, item) end,

  spend = function(state, _, _, item)
    if not recent.find(state.released, item) then state.held = recent.with(state.held, item, '', MAX_ITEMS) end
  end,

  refund = function(state, _, _, item)
    state.released = recent.with(state.released, item, '', REMEMBERED_SLOTS)
    state.held = recent.without(state.held, item)
  end,

  expires = function(state, meter)
    return max(recent.expires(state.released, REMEMBERED_MS), recent.expires(state.held, meter.window))
  end,

  save = function(state, tag) return tag .. string.char(#state.released / WIDTH) .. state.released .. state.held end,
}
