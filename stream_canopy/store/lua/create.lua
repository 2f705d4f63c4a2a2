#!lua
-- Makes the model, and its cursors for a topic, unless they exist.

if not head('tip') then
  call('HSET', key.meta, 'format', request.format, 'records', 0)
  call('HSET', key.head, 'tip', '0 ' .. request.stamp)
  call('HSET', key.log, 0, request.stamp)
end
if request.cursors[1] and call('HEXISTS', key.cursors, request.cursors[1]) == 0 then
  each_chunk('HSET', key.cursors, request.cursors)
end
