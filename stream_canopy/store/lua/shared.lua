-- Comes before every script, after the table `key` of the model's keys.
-- A script has no rollback, so each one checks first and writes last.
local request = cmsgpack.unpack(ARGV[1])
local call = redis.call
local STAMP_LENGTH = 16
local CHUNK = 4000 -- `unpack` fails at 8,000 values

local function each_chunk(command, name, items)
  for first = 1, #items, CHUNK do
    call(command, name, unpack(items, first, math.min(first + CHUNK - 1, #items)))
  end
end

local function get_many(name, fields)
  local values = {}
  for first = 1, #fields, CHUNK do
    local chunk = call('HMGET', name, unpack(fields, first, math.min(first + CHUNK - 1, #fields)))
    for at = 1, #chunk do values[first + at - 1] = chunk[at] end
  end
  return values
end

local function head(field)
  return call('HGET', key.head, field)
end

local function head_number(field)
  return tonumber(head(field)) or 0
end

-- A labeller is stored in pieces, and `pointer` lists their fields. Commits free them, a few at a time.
local function discard_pieces(pointer)
  if pointer ~= '' then call('HSET', key.head, 'spent', (head('spent') or '') .. ' ' .. pointer) end
end
