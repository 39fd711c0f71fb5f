-- Goes before a script, and gives it the time in its last argument. Keys expire by that time too.

local redis = (function(real, now)
  local EXPIRIES = 'test:expiries'

  local function left(key)
    local at = real.call('HGET', EXPIRIES, key)
    return at and at - now
  end

  local function forget(key)
    real.call('DEL', key)
    return real.call('HDEL', EXPIRIES, key)
  end

  local function expire(key, life)
    if tonumber(life) <= 0 then return forget(key) end
    -- A full Redis takes a script's HSET only after another write.
    real.call('HDEL', EXPIRIES, key)
    return real.call('HSET', EXPIRIES, key, string.format('%d', now + life))
  end

  for _, key in ipairs(KEYS) do
    if (left(key) or 1) <= 0 then forget(key) end
  end

  local function on_this_clock(run)
    return function(name, ...)
      local words = {...}
      if name == 'TIME' then return {math.floor(now / 1000), now % 1000 * 1000} end
      if name == 'PTTL' then return left(words[1]) or real.call('EXISTS', words[1]) - 2 end
      if name == 'PEXPIRE' then return expire(words[1], words[2]) end
      if name ~= 'SET' then return run(name, ...) end
      assert(words[3] == 'PX' and tonumber(words[4]) > 0)
      local outcome = run('SET', words[1], words[2])
      if not outcome.err then expire(words[1], words[4]) end
      return outcome
    end
  end

  return {call = on_this_clock(real.call), pcall = on_this_clock(real.pcall), error_reply = real.error_reply}
end)(redis, tonumber(ARGV[#ARGV]))

