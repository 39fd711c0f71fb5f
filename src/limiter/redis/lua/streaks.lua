-- Merges reports into streaks. `sync/streaks.rs` writes ARGV[1] and reads the reply: one outcome a report.
--
-- A value is a tag, `floor`, the number of resets, the resets, then the misses; both lists oldest first.
-- Misses from before a reset are kept, since the miss that completes their run may be reported late.
-- Nothing at or before `floor` counts: it was used up, or is too old to place between resets.

local NOTHING, COMPLETED, ENDED = 0, 1, 2
local TAG, MAX_RESETS, SPARE_MISSES = 243, 8, 32

local function load(value)
  local streak = {floor = 0, resets = {}, times = {}, ids = {}, life = 0}
  if not value or #value < 9 then return streak end
  local tag, since, count, at = read('>BI7B', value)
  local rest = #value - 9 - count * 7
  if tag ~= TAG or rest < 0 or rest % 11 ~= 0 then return streak end
  streak.floor, streak.stored = since, true
  for i = 1, count do streak.resets[i], at = read('>I7', value, at) end
  for i = 1, rest / 11 do streak.times[i], streak.ids[i], at = read('>I7I4', value, at) end
  return streak
end

local function save(streak)
  local parts = {pack('>BI7B', TAG, streak.floor, #streak.resets)}
  for _, at in ipairs(streak.resets) do parts[#parts + 1] = pack('>I7', at) end
  for i, at in ipairs(streak.times) do parts[#parts + 1] = pack('>I7I4', at, streak.ids[i]) end
  return table.concat(parts)
end

local function count_until(times, at)
  local count = #times
  while count > 0 and times[count] > at do count = count - 1 end
  return count
end

local function remove_miss(streak, i)
  table.remove(streak.times, i)
  table.remove(streak.ids, i)
end

local function raise_floor(streak, at)
  streak.floor = max(streak.floor, at)
  for i = count_until(streak.times, at), 1, -1 do remove_miss(streak, i) end
  for i = count_until(streak.resets, at), 1, -1 do table.remove(streak.resets, i) end
end

-- Returns whether the reset is new, and whether it ends a run of misses.
local function add_reset(streak, at, within)
  local before = count_until(streak.resets, at)
  if at <= streak.floor or streak.resets[before] == at then return false, false end
  local run_start = max(streak.resets[before] or 0, at - within)
  local ends_run = count_until(streak.times, at) > count_until(streak.times, run_start)
  table.insert(streak.resets, before + 1, at)
  if #streak.resets > MAX_RESETS then raise_floor(streak, streak.resets[1]) end
  return true, ends_run
end

local function add_miss(streak, at, id)
  if at <= streak.floor then return false end
  for i, known in ipairs(streak.ids) do
    if known == id then
      if streak.times[i] >= at then return false end
      remove_miss(streak, i)
      break
    end
  end
  local position = count_until(streak.times, at) + 1
  table.insert(streak.times, position, at)
  table.insert(streak.ids, position, id)
  return true
end

-- Uses up the run that holds the miss at `at`, if it has `after` misses.
local function complete(streak, after, at)
  if at <= streak.floor then return false end
  local times, resets = streak.times, streak.resets
  local earlier = count_until(resets, at - 1)
  local last = count_until(times, resets[earlier + 1] or math.huge)
  if last - count_until(times, resets[earlier] or 0) < after then return false end
  raise_floor(streak, times[last])
  return true
end

local values, program, streaks, outcomes, at = call('MGET', unpack(KEYS)), ARGV[1], {}, {}, 1
while at <= #program do
  local index, after, within_ms, reset_at, completes, count
  index, after, within_ms, reset_at, completes, count, at = read('>HHI6I7BB', program, at)
  streaks[index] = streaks[index] or load(values[index])
  local streak, within, outcome = streaks[index], within_ms * 1000, NOTHING
  streak.within_ms = within_ms
  if count > 0 or streak.stored then
    local changed, ends_run = add_reset(streak, reset_at, within)
    local own = {}
    for i = 1, count do
      local id
      own[i], id, at = read('>I7I4', program, at)
      changed = add_miss(streak, own[i], id) or changed
    end
    local times = streak.times
    raise_floor(streak, max(times[#times] or 0, streak.resets[#streak.resets] or 0) - within)
    for i = #times - after - SPARE_MISSES, 1, -1 do remove_miss(streak, i) end
    if ends_run then outcome = ENDED end
    -- The reporter tags its own client, who must not answer for a run that others at its address made.
    for i = 1, completes == 1 and count or 0 do
      if complete(streak, after, own[i]) then changed, outcome = true, COMPLETED end
    end
    if changed then streak.stored, streak.life = true, max(streak.life, within_ms) end
  end
  outcomes[#outcomes + 1] = outcome
end

for index, streak in ipairs(streaks) do
  if streak.life > 0 then
    local outcome = redis.pcall('SET', KEYS[index], save(streak), 'PX', string.format('%d', streak.life))
    if outcome.err then return error_from(outcome) end
  elseif streak.stored and call('PTTL', KEYS[index]) > streak.within_ms then
    -- Redis's clock has stepped back. If Envoy's has too, `floor` hides every new miss until the key expires.
    call('PEXPIRE', KEYS[index], string.format('%d', streak.within_ms))
  end
end
return outcomes
