#!lua
-- A refinement is staged page by page, then sealed, which hands it to the worker's queue.
-- Only the refiner that began last can go on, so none is sealed over clusters that it did not start from.

if call('EXISTS', key.pause) == 1 then return false end

if request.step == 0 then
  if not head('tip') or call('EXISTS', key.queue) == 1 then return false end
  discard_pieces(head('staged_pieces') or '')
  call('UNLINK', key.staged)
  call('HSET', key.head, 'staging', request.stamp .. ' 0', 'staged_pieces', '')
  return {head_number('changes'), head('sealed') or ''}
end

-- The step shows a write that Redis has lost.
if head('staging') ~= request.stamp .. ' ' .. (request.step - 1) then return false end
if request.tip and string.sub(call('HGET', key.log, request.tip[1]) or '', 1, STAMP_LENGTH) ~= request.tip[2] then
  return false
end
call('HSET', key.head, 'staging', request.stamp .. ' ' .. request.step)

if request.pieces then
  for at, field in ipairs(request.pieces) do call('HSET', key.pieces, field, ARGV[at + 1]) end
  call('HSET', key.head, 'staged_pieces', head('staged_pieces') .. ' ' .. table.concat(request.pieces, ' '))
elseif request.seal then
  if call('EXISTS', key.staged) == 1 then call('RENAME', key.staged, key.queue) end
  call('HSET', key.head, 'sealed', request.stamp, 'staged_pieces', '', unpack(request.seal))
elseif not request.tip then
  call('RPUSH', key.staged, ARGV[2])
end
return 1
