-- The twin of the engine's `meter/bucket.rs`: makes an algorithm from a bucket's shape.
--
-- The text is a past level, then the latest spends. A level is a time, whole tokens, and a part of a token
-- counted out of `window`; in one number it would not fit a double.

local LEVEL, LEVEL_BYTES, SPEND, SPEND_BYTES = '>I6I4I6', 16, '>I6I4', 10
local REFUNDABLE_SPENDS, LONGEST_MS, MAX_COST = 16, 100 * 366 * 86400000, 4294967295
local muldiv = require('muldiv')

local function lower(level, meter, tokens, part)
  tokens, part = level.tokens - tokens, level.part - part
  if part < 0 then tokens, part = tokens - 1, part + meter.window end
  if tokens < 0 then tokens, part = 0, 0 end
  level.tokens, level.part = tokens, part
end

local function drain(level, meter, at)
  if at <= level.at then return end
  if level.tokens + level.part > 0 then lower(level, meter, muldiv(at - level.at, meter.limit, meter.window)) end
  level.at = at
end

local function raise(level, meter, at, cost)
  drain(level, meter, at)
  level.tokens = level.tokens + cost
  if level.tokens >= meter.brim then level.tokens, level.part = meter.brim, 0 end
end

local function falls_to(level, meter, tokens)
  local excess = level.tokens - tokens
  if excess < 0 or excess + level.part == 0 then return 0 end
  local whole_ms, left = muldiv(meter.window, excess, meter.limit)
  return level.at - now + min(whole_ms + math.ceil((left + level.part) / meter.limit), LONGEST_MS)
end

-- The state is itself the present level; `past` and `spends` are what is stored.
local function replay(state, meter)
  local past, spends = state.past, state.spends
  state.at, state.tokens, state.part = past.at, past.tokens, past.part
  for position = 1, #spends, SPEND_BYTES do
    local at, cost = read(SPEND, spends, position)
    raise(state, meter, at, cost)
  end
  drain(state, meter, now)
  if state.tokens + state.part == 0 then
    state.at, past.at, past.tokens, past.part, state.spends = now, 0, 0, 0, ''
  end
  return state
end

local function record(state, meter, cost)
  local spends, at = state.spends, state.at
  if #spends > 0 then
    local last_at, last_cost = read(SPEND, spends, #spends - SPEND_BYTES + 1)
    if last_at >= at then spends, cost = sub(spends, 1, -SPEND_BYTES - 1), min(last_cost + cost, MAX_COST) end
  end
  if cost > 0 then spends = spends .. pack(SPEND, at, cost) end
  local kept_from = max(#spends - (meter.refundable and REFUNDABLE_SPENDS or 0) * SPEND_BYTES, 0) + 1
  for position = 1, kept_from - 1, SPEND_BYTES do
    at, cost = read(SPEND, spends, position)
    raise(state.past, meter, at, cost)
  end
  state.spends = sub(spends, kept_from)
end

local function refund(state, meter, cost, _, spent_at)
  local spends, past = state.spends, state.past
  for position = 1, #spends, SPEND_BYTES do
    local at, held = read(SPEND, spends, position)
    if at == spent_at then
      local rest = held > cost and pack(SPEND, at, held - cost) or ''
      state.spends = sub(spends, 1, position - 1) .. rest .. sub(spends, position + SPEND_BYTES)
      return replay(state, meter)
    end
  end
  if spent_at <= past.at then
    local spent = {at = spent_at, tokens = cost, part = 0}
    drain(spent, meter, past.at)
    lower(past, meter, spent.tokens, spent.part)
    replay(state, meter)
  end
end

return function(shape)
  return {
    load = function(value, first, meter)
      local text = sub(value, first)
      meter.brim = shape.size(meter) + meter.limit
      local past = {at = 0, tokens = 0, part = 0}
      if text ~= '' then
        if #text < LEVEL_BYTES or (#text - LEVEL_BYTES) % SPEND_BYTES ~= 0 then return nil end
        past.at, past.tokens, past.part = read(LEVEL, text)
        past.part = min(past.part, meter.window - 1)
        raise(past, meter, past.at, 0)
      end
      local spends = sub(text, LEVEL_BYTES + 1)
      local lead = max(past.at, #spends > 0 and read('>I6', spends, #spends - SPEND_BYTES + 1) or 0) - now
      if lead > FAR_AHEAD_MS then return nil end
      if lead > 0 then past.at, spends = max(past.at - lead, 0), require('rewind')(spends, SPEND_BYTES, lead) end
      local state = replay({at = 0, tokens = 0, part = 0, past = past, spends = spends}, meter)
      -- Only spends that are out of order can still be ahead.
      return state.at <= now and state or nil, lead > 0
    end,

    wait = function(state, meter, cost)
      if cost > shape.capacity(meter) then return meter.window end
      return falls_to(state, meter, max(shape.size(meter) - cost, 0))
    end,

    spend = function(state, meter, cost)
      local delay = shape.delays and falls_to(state, meter, 0)
      record(state, meter, cost)
      raise(state, meter, state.at, cost)
      return delay
    end,

    refund = refund,
    expires = function(state, meter) return now + falls_to(state, meter, 0) end,

    save = function(state, tag)
      return tag .. pack(LEVEL, state.past.at, state.past.tokens, state.past.part) .. state.spends
    end,
  }
end
