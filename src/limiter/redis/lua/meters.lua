-- What the scripts that count have in common. `evaluate` runs a file of `meter/`.

-- A value's first byte. UNSETTLED is followed by the time until which its charges may be rolled back.
local SETTLED, UNSETTLED = '\241', '\242'

local now, modules = clock_ms(), {}

local function require(name)
  modules[name] = modules[name] or evaluate(name, require, now)
  return modules[name]
end

-- A key closes when its count is above this.
local function high_mark(meter)
  return floor(meter.limit / 2)
end

