-- The level is the work ahead of a new request, which waits for it to drain.

return require('bucket')({
  size = function(meter) return meter.burst + 1 end,
  capacity = function(meter) return max(meter.burst + 1, meter.limit) end,
  delays = true,
})
