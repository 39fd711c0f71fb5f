-- The twin of the engine's `meter/distinct.rs`.

local WIDTH, MAX_ITEMS, MAX_AGE_MS, SETTLED = 14, 1000, 2 ^ 24 - 1, 255
local recent = require('recent_items')(WIDTH)

-- When it joined, when it was last seen, and its count.
local function history(members, position)
  local seen, _, age, count = read('>I6I4I3B', members, position)
  return seen - age, seen, count
end

return {
  load = function(value, first, meter)
    local text = sub(value, first)
    local members, rewound = recent.live(text, meter.window)
    return members and {members = members}, rewound
  end,

  wait = function(state, meter, _, item) return recent.wait(state.members, meter, item) end,

  spend = function(state, _, _, item)
    local members, age, count = state.members, 0, 1
    local position = recent.find(members, item)
    if position then
      local joined, _, known = history(members, position)
      age = max(now - joined, 0)
      count = age > MAX_AGE_MS and SETTLED or min(known + 1, SETTLED)
    end
    state.members = recent.with(members, item, pack('>I3B', min(age, MAX_AGE_MS), count), MAX_ITEMS)
  end,

  refund = function(state, _, _, item, spent_at)
    local members = state.members
    local position = recent.find(members, item)
    if not position then return end
    local joined, seen, count = history(members, position)
    if count == SETTLED or spent_at < joined or spent_at > seen then return end
    local rest = count > 1 and sub(members, position, position + WIDTH - 2) .. string.char(count - 1) or ''
    state.members = sub(members, 1, position - 1) .. rest .. sub(members, position + WIDTH)
  end,

  expires = function(state, meter) return recent.expires(state.members, meter.window) end,
  save = function(state, tag) return tag .. state.members end,
}
