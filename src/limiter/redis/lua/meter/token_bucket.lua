-- The level is the tokens that are missing.

return require('bucket')({
  size = function(meter) return meter.burst end,
  capacity = function(meter) return meter.burst end,
})
