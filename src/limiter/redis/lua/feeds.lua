-- Publishes entries, then reads on from each cursor. Each key is one feed's stream, but for the last, which exists
-- while Envoys may hold entries that the feeds have lost.
--
-- ARGV is the page size (0 reads nothing). Then for each feed: its cap; 1 if a loss from it matters; the newest ID
-- that the reader has passed; the ID at which its backlog goes on; how long what it has read will last;
-- and a count of new entries, followed by each entry's life and body. Last is how long a gap that the reader has
-- found elsewhere will matter. The reply is the time, each feed's page, and 1 if new entries were lost.

-- How many more entries a call may trim than it adds, so that publishing wears down the dead ones.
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

local function note_gap(life)
  if life > 0 and call('PTTL', KEYS[#KEYS]) < life then
    redis.pcall('SET', KEYS[#KEYS], '', 'PX', string.format('%d', life))
  end
end

-- Returns the reply of a write that failed.
local function publish(key, cap, is_on_record, first, count)
  local longest = 0
  for at = first, first + 2 * count - 1, 2 do
    local command = {'XADD', key, '*', 'life', ARGV[at], 'body', ARGV[at + 1]}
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
  if call('XTRIM', key, 'MAXLEN', '~', cap) > 0 and is_on_record then note_gap(call('PTTL', key)) end
end

-- Nil if the Redis user may not read backwards.
local function newest_first(key, from)
  local entries = redis.pcall('XREVRANGE', key, from, '-', 'COUNT', page_size)
  if not entries.err then return entries end
end

-- A page is the newest ID that the reader has passed, the entries after it, and the next of its backlog.
-- If that ID is gone (trimmed, flushed, or lost in a failover), the reader starts again, so no clock has to agree
-- with the one that made it.
local function page(key, newest, backlog, held)
  local entries = newest ~= '' and redis.pcall('XRANGE', key, newest, '+', 'COUNT', page_size + 1) or {}
  if entries[1] and entries[1][1] == newest then
    table.remove(entries, 1)
    local older = backlog == '' and {} or newest_first(key, backlog)
    if older then return {newest, entries, older} end
  else
    note_gap(held)
  end
  local oldest = redis.pcall('XRANGE', key, '-', '+', 'COUNT', page_size)
  if not oldest[1] then return {'', {}, {}} end
  local latest = newest_first(key, '+')
  if latest then return {latest[1][1], {}, latest} end
  return {'', oldest, {}}
end

local pages, at, lost = {}, 2, 0
for i = 1, #KEYS - 1 do
  local cap, on_record, newest, backlog, held, count = unpack(ARGV, at, at + 5)
  count = tonumber(count)
  local refusal = count > 0 and publish(KEYS[i], cap, on_record == '1', at + 6, count)
  -- A full Redis loses the new entries, but still serves the old.
  if refusal and failure(refusal) ~= 'OOM' then return error_from(refusal) end
  if refusal then lost = 1 end
  if page_size > 0 then pages[i] = page(KEYS[i], newest, backlog, tonumber(held)) end
  at = at + 6 + 2 * count
end
note_gap(tonumber(ARGV[at]))
return {now, pages, lost}
