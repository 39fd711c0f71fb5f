-- Makes every entry older by `lead` milliseconds. An entry is `width` bytes, of which the first six are its time.

return function(entries, width, lead)
  local parts = {}
  for position = 1, #entries, width do
    local at = max(read('>I6', entries, position) - lead, 0)
    parts[#parts + 1] = pack('>I6', at) .. sub(entries, position + 6, position + width - 1)
  end
  return table.concat(parts)
end
