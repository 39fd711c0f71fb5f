-- Goes before a script, and alters the replies to its commands.

local redis = (function(real)
  local function try(name, ...)
    local reply = real.pcall(name, ...)
    CHANGE
    return reply
  end

  local function run(...)
    local reply = try(...)
    if type(reply) == 'table' and reply.err then error(reply) end
    return reply
  end

  return {call = run, pcall = try, error_reply = real.error_reply}
end)(redis)

