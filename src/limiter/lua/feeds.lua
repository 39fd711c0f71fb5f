-- Publishes marks, then reads those after each cursor. Each key is one feed's stream.
--
-- ARGV is the page size (0 reads nothing); then for each feed its cap, its cursor and a count of new marks,
-- followed by each mark's life and body. The reply is the time, each feed's next cursor and page, and 1 if marks
-- were lost.

-- More than it adds, so that publishing wears down a backlog of dead marks.
local EXTRA_TRIMMED = 64
local now, page_size = clock_ms(), tonumber(ARGV[1])

local function is_live(entry)
  return tonumber(string.match(entry[1], '^%d+')) + (tonumber(entry[2][2]) or 0) > now
end

local function trim(key, count)
  local oldest = call('XRANGE', key, '-', '+', 'COUNT', count)
  for i, entry in ipairs(oldest) do
    if is_live(entry) or i == #oldest then
      return i > 1 and call('XTRIM', key, 'MINID', entry[1])
    end
  end
end

-- Returns the reply of a write that failed.
local function publish(key, cap, first, count)
  local longest = 0
  for at = first, first + 2 * count - 1, 2 do
    local command = {'XADD', key, 'MAXLEN', '~', cap, '*', 'life', ARGV[at], 'body', ARGV[at + 1]}
    local added = redis.pcall(unpack(command))
    if failure(added) == 'WRONGTYPE' then
      call('DEL', key)
      added = redis.pcall(unpack(command))
    end
    if failure(added) then return added end
    longest = max(longest, tonumber(ARGV[at]))
  end
  trim(key, count + EXTRA_TRIMMED)
  if call('PTTL', key) < longest then call('PEXPIRE', key, string.format('%d', longest)) end
end

-- A cursor is the ID of the last entry read. If that entry is gone (trimmed, flushed, or lost in a failover),
-- the reader starts again, so no clock has to agree with the one that made the ID.
local function page(key, cursor)
  if cursor ~= '' then
    local entries = redis.pcall('XRANGE', key, cursor, '+', 'COUNT', page_size + 1)
    if entries[1] and entries[1][1] == cursor then
      table.remove(entries, 1)
      return {cursor, entries}
    end
  end
  local entries = redis.pcall('XRANGE', key, '-', '+', 'COUNT', page_size)
  return {'', entries.err and {} or entries}
end

local pages, at, lost = {}, 2, 0
for i, key in ipairs(KEYS) do
  local cap, cursor, count = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
  local refusal = count > 0 and publish(key, cap, at + 3, count)
  -- A full Redis loses the new marks, but still serves the old.
  if refusal and failure(refusal) ~= 'OOM' then return error_from(refusal) end
  if refusal then lost = 1 end
  if page_size > 0 then pages[i] = page(key, cursor) end
  at = at + 3 + 2 * count
end
return {now, pages, lost}
