-- The twin of the engine's `meter/recent_items.rs`: makes the functions for entries of `width` bytes.
-- The list stays a string; an entry starts with six bytes of time and four of item.

return function(width)
  local recent = {}

  local function newest(text)
    return #text > 0 and read('>I6', text, #text - width + 1) or 0
  end

  -- The items seen within `life`, and whether they were rewound; or nil when text is corrupt.
  function recent.live(text, life)
    if #text % width ~= 0 or newest(text) > now + FAR_AHEAD_MS then return nil end
    local lead = newest(text) - now
    if lead > 0 then text = require('rewind')(text, width, lead) end
    local position = 1
    while position < #text and read('>I6', text, position) + life <= now do position = position + width end
    return position > 1 and sub(text, position) or text, lead > 0
  end

  -- Where the item's entry starts.
  function recent.find(text, item)
    local bytes, found = pack('>I4', item), 0
    repeat found = string.find(text, bytes, found + 1, true) until not found or found % width == 7
    return found and found - 6
  end

  function recent.wait(text, meter, item)
    local last_to_leave = #text / width - meter.limit
    if last_to_leave < 0 or recent.find(text, item) then return 0 end
    return read('>I6', text, last_to_leave * width + 1) + meter.window - now
  end

  function recent.without(text, item)
    local position = recent.find(text, item)
    return position and sub(text, 1, position - 1) .. sub(text, position + width) or text
  end

  function recent.with(text, item, extra, most)
    text = recent.without(text, item) .. pack('>I6I4', now, item) .. extra
    return #text > most * width and sub(text, -most * width) or text
  end

  function recent.expires(text, life)
    return #text > 0 and newest(text) + life or 0
  end

  return recent
end
