-- Reads one stretch of a feed, and returns only the entries that hold one of some texts.
-- That is a coarse filter: `sync/search.rs` reads what it returns, and compares keys.
--
-- ARGV is where to start, how many entries to read and a count of texts, followed by the texts. The reply is the
-- time, how many were read, the ID of the last, and the entries that match.

local entries = redis.pcall('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', ARGV[2])
if failure(entries) == 'WRONGTYPE' then entries = {} end
if failure(entries) then return error_from(entries) end

local find, last_text, matches = string.find, 3 + tonumber(ARGV[3]), {}
for _, entry in ipairs(entries) do
  local body = entry[2][4] or ''
  for at = 4, last_text do
    if find(body, ARGV[at], 1, true) then
      matches[#matches + 1] = entry
      break
    end
  end
end
return {clock_ms(), #entries, #entries > 0 and entries[#entries][1] or '', matches}
