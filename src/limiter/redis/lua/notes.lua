-- A short list of numbers by name, in one string. Each note is eight bytes of name and six of number, oldest first.

local NOTE_BYTES = 14

local function find_note(notes, name)
  local position = string.find(notes, name, 1, true)
  if position and position % NOTE_BYTES == 1 and position + NOTE_BYTES - 1 <= #notes then
    return read('>I6', notes, position + 8), position
  end
end

-- The list with `name` as its newest note, and no more than `most`.
local function with_note(notes, name, number, most)
  local _, position = find_note(notes, name)
  if position then notes = sub(notes, 1, position - 1) .. sub(notes, position + NOTE_BYTES) end
  if #notes % NOTE_BYTES ~= 0 then notes = '' end
  return sub(notes, -(most - 1) * NOTE_BYTES) .. pack('>c8I6', name, number)
end

