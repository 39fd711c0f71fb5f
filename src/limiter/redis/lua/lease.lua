-- Publishes closings, divides the reserves among the Envoys, and reads the closings on from a cursor.
-- `allowance/lease.rs` writes the arguments and reads the reply.
--
-- KEYS are the table of leases and the stream of closings. Any others exist if the namespace has had traffic of late.
-- ARGV[1] is the settings; ARGV[2] the closings, packed; ARGV[3] the poll, or nothing; ARGV[4] the caller's terms.
-- With neither closings nor a poll, the caller keeps no reserves.

local HEADER, HEADER_BYTES = '>c40c16I6I6I6I6I6I6I6', 98
local MEMBER, MEMBER_BYTES = '>c8I4I4I6I6', 28
local NO_LINEAGE, NO_TERMS = string.rep('-', 40), string.rep('-', 16)
-- The most dead entries that one call trims, and the most closings' bytes in a reply.
local MOST_TRIMMED, PAGE_ENTRIES, PAGE_BYTES = 8, 256, 22 * 1024

local whole, member_life, most_members, most_entries, table_life, credit, longest = read('>I4I4HI4I6I6I6', ARGV[1])
local now, stream, closings, poll = clock_ms(), KEYS[2], ARGV[2], ARGV[3]
local lineage = sub((read_lineage() or '') .. NO_LINEAGE, 1, 40)

-- `first` and `last` are the positions that the stream should have. It has lost none that lasts beyond `lost_until`.
-- No closing is settled before `opens_at`.
local stored = call('MGET', KEYS[1])[1] or ''
local known_lineage, terms, epoch, agreed_since, opens_at, first, last, kept_until, lost_until
if #stored >= HEADER_BYTES and (#stored - HEADER_BYTES) % MEMBER_BYTES == 0 then
  known_lineage, terms, epoch, agreed_since, opens_at, first, last, kept_until, lost_until = read(HEADER, stored)
end

local function is_unused()
  for index = 3, #KEYS do
    if call('PTTL', KEYS[index]) ~= -2 then return false end
  end
  return #KEYS > 2
end

if known_lineage ~= lineage then
  -- Leases that this table has never heard of may be in use, unless the namespace is new.
  local is_new = stored == '' and is_unused()
  agreed_since, opens_at = is_new and now - credit or now, is_new and now or now + member_life
  stored, terms, epoch = '', ARGV[4], max(now, (epoch or 0) + 1)
  first, last, kept_until, lost_until = 1, 0, 0, 0
end
-- The clock may have stepped back.
agreed_since, opens_at = min(agreed_since, now), min(opens_at, now + member_life)
if kept_until <= now then first = last + 1 end

local function position_of(entry)
  return tonumber(string.match(entry[1], '^%d+'))
end

local function id_of(position)
  return string.format('%d-0', position)
end

-- Takes in that the stream has nothing from `expected` up to `found`, after an overflow or an eviction.
local function note_gap(expected, found)
  if found > max(expected, first) then first, lost_until = found, kept_until end
end

local function publish()
  if first > last then call('DEL', stream) end
  last, kept_until = last + 1, max(kept_until, now + longest)
  call('XADD', stream, id_of(last), 'at', pack('>I6I6', now, now + longest), 'closings', closings)
  local oldest = call('XRANGE', stream, '-', '+', 'COUNT', MOST_TRIMMED)
  note_gap(first, position_of(oldest[1]))
  for _, entry in ipairs(oldest) do
    if read('>I6', entry[2][2], 7) > now then break end
    first = position_of(entry) + 1
  end
  call('XTRIM', stream, 'MINID', id_of(first))
  call('XTRIM', stream, 'MAXLEN', '~', most_entries)
  call('PEXPIRE', stream, string.format('%d', kept_until - now + member_life))
end

-- The entries after `cursor` as position, age and closings; the new cursor; and for how long its gap matters.
local function read_page(cursor)
  local entries = call('XRANGE', stream, id_of(max(cursor + 1, first)), id_of(last), 'COUNT', PAGE_ENTRIES)
  local found = entries[1] and position_of(entries[1]) or last + 1
  note_gap(cursor + 1, found)
  local page, bytes, blind = {}, 0, found > cursor + 1 and max(lost_until - now, 0) or 0
  cursor = found - 1
  for _, entry in ipairs(entries) do
    if bytes >= PAGE_BYTES then break end
    cursor, bytes = position_of(entry), bytes + #entry[2][4]
    page[#page + 1] = {cursor, max(now - read('>I6', entry[2][2]), 0), entry[2][4]}
  end
  return page, cursor, blind
end

local members = sub(stored, HEADER_BYTES + 1)

-- Renews the caller's lease. Returns nil for a poll that a later one has overtaken.
local function renew()
  local envoy, number, using, known_epoch, cursor, acknowledged = read('>c8I4I4I6I6I6', poll)
  if known_epoch ~= epoch or cursor > last then cursor, acknowledged = 0, 0 end
  local others, taken, settled = {}, 0, last
  for position = 1, #members, MEMBER_BYTES do
    local id, polls, held, their_acknowledged, seen = read(MEMBER, members, position)
    if seen + member_life <= now or seen > now + member_life then
      -- It has been silent for longer than its lease.
    elseif id ~= envoy then
      others[#others + 1], taken = sub(members, position, position + MEMBER_BYTES - 1), taken + held
      if held > 0 then settled = min(settled, their_acknowledged) end
    elseif polls >= number then
      return nil
    end
  end

  local page, blind
  page, cursor, blind = read_page(cursor)
  local share = 0
  if #others < most_members or using > 0 then
    if cursor == last and now >= opens_at and lineage ~= NO_LINEAGE then
      share = min(floor(whole / (#others + 1)), max(whole - taken, 0))
    end
    -- With nothing unreported, it has only to read the closings, which it does before it uses its share.
    if using == 0 then acknowledged = cursor end
    local held = max(share, using)
    others[#others + 1] = pack(MEMBER, envoy, number, held, acknowledged, now)
    if held > 0 then settled = min(settled, acknowledged) end
  end
  members = table.concat(others)
  if now < opens_at then settled = 0 end
  return {epoch, share, now - agreed_since, settled, cursor, cursor < last and 1 or 0, blind, page}
end

if closings ~= '' then publish() end
local is_only_publishing = closings ~= '' and poll == ''
if not is_only_publishing and (terms ~= ARGV[4] or terms == NO_TERMS) then terms, agreed_since = ARGV[4], now end
local lease = poll ~= '' and renew() or {}

local header = pack(HEADER, lineage, terms, epoch, agreed_since, opens_at, first, last, kept_until, lost_until)
local outcome = redis.pcall('SET', KEYS[1], header .. members, 'PX', string.format('%d', max(table_life, kept_until - now)))
if outcome.err then return error_from(outcome) end
return lease
