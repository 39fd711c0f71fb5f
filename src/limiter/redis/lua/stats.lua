-- Merges a report into the console's tables. Each is one string, a JSON object from labels to numbers, so
-- this needs no right that counting does not.
--
-- ARGV[1] is JSON: for each key in order, its `rule`, `life` and `value`, and a table's `cap`. The reply is 1
-- if a key that should only be kept alive is missing.

-- Room in a full table of counts for each outcome under `_other`.
local SPARE = 128

local function decode(text)
  local is_read, entries = pcall(cjson.decode, text or '{}')
  local known, size = {}, 0
  for label, number in pairs(is_read and type(entries) == 'table' and entries or {}) do
    if type(label) == 'string' and type(number) == 'number' then known[label], size = number, size + 1 end
  end
  return known, size
end

-- Exact in each outcome's total: what finds no room loses only its route and gate.
local function count(known, size, step)
  for label, number in pairs(step.value) do
    if not known[label] and size >= step.cap then label = '_other _other ' .. string.match(label, '%S*$') end
    if not known[label] and size < step.cap + SPARE then known[label], size = 0, size + 1 end
    if known[label] then known[label] = known[label] + number end
  end
end

-- Past its cap, the table keeps the half with the largest numbers.
local function keep_largest(combine)
  return function(known, size, step)
    for label, number in pairs(step.value) do
      if not known[label] then size = size + 1 end
      known[label] = combine(known[label] or 0, number)
    end
    if size <= step.cap then return end
    local labels = {}
    for label in pairs(known) do labels[#labels + 1] = label end
    table.sort(labels, function(a, b) return known[a] > known[b] end)
    for i = floor(step.cap / 2) + 1, size do known[labels[i]] = nil end
  end
end

local merges = {count = count, rank = keep_largest(function(a, b) return a + b end), sight = keep_largest(max)}

local is_missing = 0
for i, step in ipairs(cjson.decode(ARGV[1])) do
  local key, value = KEYS[i], step.value
  if step.rule == 'once' then
    if (tonumber(call('MGET', key)[1]) or 0) >= tonumber(value) then return 0 end
  elseif merges[step.rule] then
    local known, size = decode(call('MGET', key)[1])
    merges[step.rule](known, size, step)
    value = cjson.encode(known)
  end
  if step.rule == 'renew' then
    is_missing = 1 - call('PEXPIRE', key, step.life)
  else
    -- A full Redis refuses a script's first write and no later one, so a report is stored whole or not at all.
    local reply = redis.pcall('SET', key, value, 'PX', step.life)
    if failure(reply) then return error_from(reply) end
  end
end
return is_missing
