#!lua
-- Stores one batch: its canopies, totals, samples, cursors and outboxes, all or nothing.
-- store/commit.py builds the request; the records offered to the reservoirs follow it, and then the firsts.
-- The outboxes were written just before, under this commit's stamp, which means nothing until a cursor has it.

local REFUSED, STALE, WAIT, DONE = 0, 1, 2, 3
local STATS = '<ddddddd' -- count, members, first, last, weight, at, held

-- Checks ----------------------------------------------------------------------------------------------

local function decline(verdict)
  each_chunk('HDEL', key.outboxes, request.outboxes)
  return {verdict}
end
for _, outbox in ipairs(request.outboxes) do
  if call('HEXISTS', key.outboxes, outbox) == 0 then return decline(REFUSED) end
end

-- Another worker has moved one of these partitions on, or Redis has lost writes.
local stored = get_many(key.cursors, request.partitions)
for at, expected in ipairs(request.stamps) do
  if string.sub(stored[at] or '', 1, STAMP_LENGTH) ~= expected then return decline(REFUSED) end
end
local tip, tip_stamp = string.match(head('tip') or '', '(%d+) (%x+)')
tip = tonumber(tip)
local behind = tip ~= request.tip or tip_stamp ~= request.tip_stamp
if behind and string.sub(call('HGET', key.log, request.tip) or '', 1, STAMP_LENGTH) ~= request.tip_stamp then
  return decline(REFUSED)
end
if request.page and head('sealed') ~= request.page then return decline(REFUSED) end

if (request.writes or request.in_line) and call('EXISTS', key.pause) == 1 then return decline(WAIT) end

-- Workers that add to the log take turns, or a slow one would be stale for ever.
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function pass_turn()
  call('LPOP', key.turns)
  call('HSET', key.head, 'turn_until', now + request.turn_ms)
end
local first_in_line = call('LINDEX', key.turns, 0)
if request.entry or request.in_line then
  if first_in_line and first_in_line ~= request.worker and now >= head_number('turn_until') then
    pass_turn()
    first_in_line = call('LINDEX', key.turns, 0)
  end
  local waits = first_in_line and first_in_line ~= request.worker
  if waits or behind or request.in_line then
    if not call('LPOS', key.turns, request.worker) and call('RPUSH', key.turns, request.worker) == 1 then
      call('HSET', key.head, 'turn_until', now + request.turn_ms)
    end
    return decline(waits and WAIT or STALE)
  end
elseif request.writes and head_number('removed_at') > request.tip then
  return decline(STALE)
end

local leaving = get_many(key.stats, request.retired)
local dropped_samples, had_firsts = {}, get_many(key.samples, request.retired)
for at, canopy in ipairs(request.retired) do
  if leaving[at] then
    local _, _, _, last, _, _, held = struct.unpack(STATS, leaving[at])
    if request.cutoff and last >= request.cutoff then return decline(STALE) end
    for place = 0, held - 1 do dropped_samples[#dropped_samples + 1] = canopy .. ':' .. place end
  end
  if had_firsts[at] then
    dropped_samples[#dropped_samples + 1] = canopy
    for place = 1, math.min(tonumber(had_firsts[at]), request.first_places) do
      dropped_samples[#dropped_samples + 1] = canopy .. ':-' .. place
    end
  end
end

-- Totals and reservoirs -------------------------------------------------------------------------------

local canopies, size, clock, half_life = request.canopies, request.places, request.now, request.half_life
local before = get_many(key.stats, canopies)
local stats, counts, samples, totals = {}, {}, {}, {}
local sums, offers, suffixes, filled = request.sums, request.offers, {}, 0
local offer, owner, rank, luck = 1, struct.unpack('<ddd', offers)
local floor, min, max, pack_numbers, unpack_numbers = math.floor, math.min, math.max, struct.pack, struct.unpack
for at, canopy in ipairs(canopies) do
  local count, members, first, last, weight, since, held = 0, 0, math.huge, -math.huge, 0, clock, 0
  if before[at] then count, members, first, last, weight, since, held = unpack_numbers(STATS, before[at]) end
  local more, joined, earliest, latest, gain = unpack_numbers('<ddddd', sums, at * 40 - 39)
  if half_life then
    weight = weight * 2 ^ (min(0, since - clock) / half_life)
    gain = gain * 2 ^ (min(0, clock - since) / half_life)
  end
  while owner == at do
    local nth = weight + rank
    local place = held < min(nth, size) and held or floor(luck * nth)
    if place < size then
      suffixes[place] = suffixes[place] or ':' .. place -- writing a number is the dearest step here
      filled = filled + 2
      samples[filled - 1] = canopy .. suffixes[place]
      samples[filled] = ARGV[offer + 1]
      held = max(held, place + 1)
    end
    owner, rank, luck = unpack_numbers('<ddd', offers, offer * 24 + 1)
    offer = offer + 1
  end
  totals[at] = pack_numbers(
    STATS, count + more, members + joined, min(first, earliest), max(last, latest),
    weight + gain, max(since, clock), held
  )
  stats[2 * at - 1], stats[2 * at] = canopy, totals[at]
  if more ~= 0 then
    counts[#counts + 1] = count + more
    counts[#counts + 1] = canopy
  end
end

-- Writes ----------------------------------------------------------------------------------------------

each_chunk('HSET', key.stats, stats)
each_chunk('ZADD', key.counts, counts)
each_chunk('HSET', key.samples, samples)
for at, canopy in ipairs(request.firsts) do
  local place = (call('HINCRBY', key.samples, canopy, 1) - 1) % request.first_places + 1
  call('HSET', key.samples, canopy .. ':-' .. place, ARGV[#ARGV - #request.firsts + at])
end
each_chunk('HDEL', key.samples, dropped_samples)
each_chunk('ZREM', key.counts, request.retired)
local replaced = {}
for _, pointer in ipairs(get_many(key.labellers, request.relabelled)) do replaced[#replaced + 1] = pointer or nil end
discard_pieces(table.concat(replaced, ' '))
for name, fields in pairs(request.delete) do each_chunk('HDEL', key[name], fields) end
for name, items in pairs(request.set) do each_chunk('HSET', key[name], items) end
for name, amounts in pairs(request.add) do
  for field, amount in pairs(amounts) do
    local no_room = name == 'reasons' and call('HLEN', key.reasons) >= request.most_reasons
    if no_room and call('HEXISTS', key.reasons, field) == 0 then field = 'other reasons' end
    call('HINCRBY', key[name], field, amount)
  end
end

-- An alias always names a live cluster, so those of an id that ends follow it or go with it.
for heir, ended in pairs(request.ended) do
  local ids, aliases = table.concat(ended, ' '), {}
  for _, earlier in ipairs(get_many(key.absorbed, ended)) do
    if earlier then ids = ids .. ' ' .. earlier end
  end
  for id in string.gmatch(ids, '%S+') do
    aliases[#aliases + 1] = id
    if heir ~= '' then aliases[#aliases + 1] = heir end
  end
  each_chunk('HDEL', key.absorbed, ended)
  each_chunk(heir == '' and 'HDEL' or 'HSET', key.aliases, aliases)
  if heir ~= '' then call('HSET', key.absorbed, heir, ids .. ' ' .. (call('HGET', key.absorbed, heir) or '')) end
end

for _, event in ipairs(request.events) do call('XADD', key.events, '*', unpack(event)) end
if #request.events > 0 then call('XTRIM', key.events, 'MAXLEN', '~', request.most_events) end
if request.page then call('LPOP', key.queue) end

if request.entry then
  tip = tip + 1
  call('HSET', key.log, tip, request.stamp .. request.entry)
  call('HSET', key.head, 'tip', tip .. ' ' .. request.stamp)
  if #request.retired > 0 then call('HSET', key.head, 'removed_at', tip) end
  local oldest, bytes = head_number('log_oldest'), head_number('log_bytes') + STAMP_LENGTH + #request.entry
  while tip - oldest >= request.log_entries or (bytes > request.log_bytes and tip - oldest > 1) do
    bytes = bytes - call('HSTRLEN', key.log, oldest)
    call('HDEL', key.log, oldest)
    oldest = oldest + 1
  end
  call('HSET', key.head, 'log_oldest', oldest, 'log_bytes', bytes)
end
if request.writes then
  if first_in_line == request.worker then pass_turn() else call('LREM', key.turns, 0, request.worker) end
end

local spent, freed, unfreed = head('spent'), 0, ''
if spent then
  for at, field in string.gmatch(spent, '()(%S+)') do
    if freed >= request.freed_bytes then
      unfreed = string.sub(spent, at)
      break
    end
    freed = freed + call('HSTRLEN', key.pieces, field)
    call('HDEL', key.pieces, field)
  end
  if unfreed == '' then call('HDEL', key.head, 'spent') else call('HSET', key.head, 'spent', unfreed) end
end

return {DONE, behind and 1 or 0, call('LLEN', key.queue), #unfreed, table.concat(totals)}
