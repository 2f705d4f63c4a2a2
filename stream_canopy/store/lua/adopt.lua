#!lua
-- Replaces keys of the model by those of its draft, which follow the model's own in KEYS.

if call('GET', key.pause) ~= request.pause then return false end

local drafts = #KEYS / 2
for _, number in ipairs(request.keys) do
  -- UNLINK frees a large value in the background; RENAME over it would not.
  call('UNLINK', KEYS[number])
  if call('EXISTS', KEYS[drafts + number]) == 1 then call('RENAME', KEYS[drafts + number], KEYS[number]) end
end
each_chunk('HSET', key.meta, request.meta)
return 1
