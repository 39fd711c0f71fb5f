-- Runs one operation on each key. For each, ARGV holds a count and that many arguments: the name of a function below,
-- or of a plain command, and what it takes. One that fails leaves the others alone.
--
-- A part is a header and then its bits, or the header alone while it has no ID. The header is the manifest's seal and
-- Redis's lineage if the part is whole, when an ID was last published to it, and the time that its last load was of.

local HEADER_BYTES, PUBLISHED_AT, LOADED_AT = 48, 32, 38
local BLANK_HEADER = string.rep('\0', HEADER_BYTES)
-- Where lost writes would not show. No part is whole there, and no load can finish.
local NO_LINEAGE = 'none'
local TOMBSTONE, MISS, MISS_BYTES = '+', '>c16I6', 22

local now, lineage, operations = clock_ms(), nil, {}

local function whole(number) return string.format('%d', number) end

local function current_lineage()
  lineage = lineage or read_lineage() or NO_LINEAGE
  return lineage
end

local function stamp(seal)
  if current_lineage() == NO_LINEAGE then error('no index can be trusted here, as ' .. select(2, read_lineage()), 0) end
  return seal .. sub(lineage, 1, 16)
end

local function is_whole(key, seal)
  return current_lineage() ~= NO_LINEAGE and call('GETRANGE', key, 0, PUBLISHED_AT - 1) == stamp(seal)
end

local function header_of(key) return sub(call('GETRANGE', key, 0, HEADER_BYTES - 1) .. BLANK_HEADER, 1, HEADER_BYTES) end

local function expire(key, at)
  if at ~= '' then call('PEXPIREAT', key, at) end
end

function operations.manifest(key)
  return {current_lineage(), call('GET', key) or ''}
end

function operations.replace(key, expected, text)
  if (call('GET', key) or '') ~= expected then return 0 end
  call('SET', key, text)
  return 1
end

function operations.read_block(key, seal, first, last)
  return is_whole(key, seal) and call('GETRANGE', key, first, last)
end

-- A part that this makes is not whole: it may be one that was lost.
function operations.add(key, bytes, expires_at, bits)
  if call('STRLEN', key) < tonumber(bytes) then
    -- A string that grows gets room to spare; one that is made at its size does not.
    local header = header_of(key)
    -- A full Redis refuses only a script's first write, and never a DEL.
    call('SETRANGE', key, 0, header)
    call('DEL', key)
    call('SETRANGE', key, whole(bytes - 1), '\0')
    call('SETRANGE', key, 0, header)
    expire(key, expires_at)
  end
  for at = 1, #bits, 4 do
    call('SETBIT', key, whole(read('>I4', bits, at)), '1')
  end
  return call('SETRANGE', key, PUBLISHED_AT, pack('>I6', now))
end

-- Before a period opens it has no valid ID, so its parts lack none.
function operations.roll_over(key, seal, opens_at, expires_at)
  if now >= tonumber(opens_at) or is_whole(key, seal) then return 0 end
  call('SETRANGE', key, 0, stamp(seal) .. sub(header_of(key), PUBLISHED_AT + 1))
  expire(key, expires_at)
  return 1
end

-- The old bits stay if they may hold IDs that the load's source was too early for.
function operations.swap_in(key, scratch, seal, expires_at, published_since, as_of, part)
  local published, loaded = read('>I6I6', header_of(key), PUBLISHED_AT + 1)
  if published >= tonumber(published_since) or loaded > tonumber(as_of) then
    call('SET', scratch, part)
    call('BITOP', 'OR', key, key, scratch)
    call('DEL', scratch)
  else
    call('SET', key, part)
  end
  call('SETRANGE', key, 0, stamp(seal) .. pack('>I6I6', published, max(loaded, tonumber(as_of))))
  expire(key, expires_at)
  return 1
end

function operations.survey(key, seal, last)
  return {is_whole(key, seal) and 1 or 0, call('STRLEN', key), call('BITCOUNT', key, HEADER_BYTES, last)}
end

function operations.journal(key, cap, life, ids)
  for id in string.gmatch(ids, '[^\n]+') do
    call('XADD', key, 'MAXLEN', '~', cap, '*', 'id', id)
  end
  return call('PEXPIRE', key, life)
end

function operations.keep_stream(key, life)
  if call('EXISTS', key) == 0 then call('XADD', key, 'MAXLEN', '0', '*', 'id', '') end
  return call('PEXPIRE', key, life)
end

function operations.bury(key, life)
  return call('SET', key, TOMBSTONE, 'PX', life)
end

-- The key of an index's rounds lives while a follower attends. It holds the numbers of the last round to begin and of
-- the last to end, and how many requests wait for the next. `index/rounds.rs` reads it too.
local ROUNDS = '>I6I6I4'

local function change_rounds(key, change)
  local rounds = call('GET', key)
  if rounds then call('SETRANGE', key, 0, pack(ROUNDS, change(read(ROUNDS, rounds)))) end
  return 1
end

-- Numbers start from the time, so that they still rise after the key has expired.
function operations.attend(key, life)
  local rounds = call('GET', key)
  if not rounds then
    call('SET', key, pack(ROUNDS, now, 0, 1), 'PX', life)
    return 1
  end
  if call('PTTL', key) < life - 250 then call('PEXPIRE', key, life) end
  return (select(3, read(ROUNDS, rounds)))
end

function operations.want_round(key, count)
  return change_rounds(key, function(begun, ended, waiting) return begun, ended, min(waiting + count, 1e9) end)
end

function operations.begin_round(key)
  local number = 0
  change_rounds(key, function(begun, ended)
    number = max(begun + 1, now)
    return number, ended, 0
  end)
  return number
end

function operations.end_round(key, number)
  return change_rounds(key, function(begun, ended, waiting) return begun, max(ended, tonumber(number)), waiting end)
end

local BURIED, MISSED_BY_OTHERS = -1, -2

-- Ends a thing's misses, if it has any.
function operations.forget(key, life)
  return call('SET', key, TOMBSTONE, 'PX', life, 'XX')
end

-- A key of misses holds variants, each with its end. `index/misses.rs` reads the reply.
function operations.recall(key, one, other)
  local misses = call('GET', key)
  if not misses then return 0 end
  if misses == TOMBSTONE then return BURIED end
  local left = MISSED_BY_OTHERS
  for at = 1, #misses - MISS_BYTES + 1, MISS_BYTES do
    local variant, ends = read(MISS, misses, at)
    if (variant == one or variant == other) and ends > now then left = max(left, ends - now) end
  end
  return left
end

function operations.remember(key, new, life, most)
  local misses = call('GET', key) or ''
  if misses == TOMBSTONE then return 0 end
  local last = now + life
  local kept = {pack(MISS, new, last)}
  for at = 1, #misses - MISS_BYTES + 1, MISS_BYTES do
    local variant, ends = read(MISS, misses, at)
    if variant ~= new and ends > now and #kept < tonumber(most) then
      kept[#kept + 1], last = pack(MISS, variant, ends), max(last, ends)
    end
  end
  call('SET', key, table.concat(kept), 'PX', whole(last - now))
  return 1
end

local replies, at = {}, 1
for i, key in ipairs(KEYS) do
  local name, last = ARGV[at + 1], at + ARGV[at]
  local succeeded, reply
  if operations[name] then
    succeeded, reply = pcall(operations[name], key, unpack(ARGV, at + 2, last))
  else
    succeeded, reply = pcall(call, name, key, unpack(ARGV, at + 2, last))
  end
  if not succeeded then reply = {err = 'ERR ' .. tostring(type(reply) == 'table' and reply.err or reply)} end
  replies[i], at = reply, last + 1
end
return replies
