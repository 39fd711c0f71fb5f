-- The quotient and remainder of a * b / c, exactly, though doubles hold only 53 bits.
-- a is below 2^53, b below 2^45 and c below 2^36. A quotient above 2^53 is approximate.

local DIGIT = 2 ^ 15

return function(a, b, c)
  local product = a * b
  if product < 2 ^ 52 then return floor(product / c), product % c end
  local small, quotient, remainder = a % c, 0, 0
  for place = 2, 0, -1 do
    local part = remainder * DIGIT + small * (floor(b / DIGIT ^ place) % DIGIT)
    quotient, remainder = quotient * DIGIT + floor(part / c), part % c
  end
  return floor(a / c) * b + quotient, remainder
end
