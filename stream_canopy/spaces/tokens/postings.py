"""Inverted lists that find every center whose cosine with a query may exceed a floor.

Tokens are ranked from common to rare. A token's *reach* in a unit row is the length of the row's part that is
made of it and all commoner tokens. If t is the rarest token that two rows share, their cosine is at most the
product of t's reach in each. Lists are kept in falling order of reach, so a query reads only their heads, and
of a very common token's list usually nothing. Any ranking gives the same answers; a good one is quicker.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.prefetch import prefetch
from stream_canopy.spaces.tokens.rows import sort_span

# A hash table's cell. `rank` is the list's length when the tokens were ranked; `room` is 0 in a free cell.
_LIST = np.dtype(
    [("token", "i8"), ("start", "i4"), ("length", "i4"), ("room", "i4"), ("rank", "i4")], align=True
)
# Fractions are kept as small integers, to stay in the cache. All are rounded up, so bounds stay bounds.
_POSTING = np.dtype([("slot", "u4"), ("weight", "u2"), ("reach", "u2")])
_WEIGHT_STEPS, _REACH_STEPS = 65_534, 64

# Reading a posting is this many times cheaper than measuring a candidate.
_READS_PER_CANDIDATE = 30
_CANDIDATES_AT_ONCE = 1 << 16
_AHEAD = 16  # items between asking memory for one and using it
_GOLDEN, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
_LOW_BITS = (1 << 32) - 1


class Postings:
    """Takes rows as `starts`, `tokens` and `weights`, the weights positive and each row of length 1."""

    def __init__(self) -> None:
        self._table = np.zeros(1, _LIST)
        self._postings = np.empty(0, _POSTING)
        self._tokens = self._end = self._entries = self._wasted = 0

    @property
    def misranked(self) -> bool:
        """Whether lists that outgrew their rank have cost as much as building everything again would."""
        return self._wasted > _READS_PER_CANDIDATE * self._entries

    def expect(self, tokens: Ints) -> None:
        """Makes room for these. The first call ranks the tokens; those that come later rank as the rarest."""
        distinct, counts = np.unique(tokens, return_counts=True)
        if 3 * (self._tokens + len(distinct)) > 2 * len(self._table):
            lists = self._table[self._table["room"] > 0]
            self._table = np.zeros(1 << (2 * (self._tokens + len(distinct))).bit_length(), _LIST)
            self._table[_claim(self._table, lists["token"].copy())] = lists
        cells = _claim(self._table, distinct)
        self._make_room(cells, counts)
        if not self._entries:
            self._table["rank"][cells] = counts
        self._entries += len(tokens)

    def add(self, slots: Ints, starts: Ints, tokens: Ints, weights: Floats) -> None:
        """Rows whose tokens were expected."""
        cells, keys = _claim(self._table, tokens.copy()), np.empty(len(tokens), np.int64)
        _post(self._table, self._postings, slots, starts, cells, weights, keys)

    def _make_room(self, cells: Ints, counts: Ints) -> None:
        """Moves each list that would overflow to the end of the postings, with room to grow."""
        lengths = self._table["length"][cells]
        self._tokens += int(np.count_nonzero(lengths == 0))
        full = (lengths == 0) | (lengths + counts > self._table["room"][cells])
        rooms = np.maximum(lengths + counts, 2 * lengths)[full]
        start, self._end = self._end, self._end + int(rooms.sum())
        if self._end >= 2**31:
            raise MemoryError("an inverted index holds at most 16 GB of postings")
        self._postings = grown(self._postings, start, self._end)
        _move(self._table, self._postings, cells[full], rooms, start)

    def candidates(
        self, starts: Ints, tokens: Ints, weights: Floats, floors: Floats, first: int, slots: int
    ) -> tuple[int, Ints, Ints]:
        """Pairs of query and slot, for as many queries from `first` as fit; and the first query not done.

        A floor under zero asks for all the slots.
        """
        pairs = np.empty((2, _CANDIDATES_AT_ONCE + slots + 1), np.int64)
        longest = int((starts[first + 1 :] - starts[first:-1]).max())
        done, found, wasted = _scan(
            self._table,
            self._postings,
            starts,
            tokens,
            weights,
            floors,
            first,
            np.zeros(slots, np.uint16),
            np.empty((4, longest), np.int64),
            np.empty(longest),
            pairs,
        )
        self._wasted += wasted
        return done, pairs[0, :found], pairs[1, :found]


def grown(array: NDArray[Any], used: int, needed: int) -> NDArray[Any]:
    """The array if it is long enough, or a longer one that starts with the same `used` items."""
    if needed <= len(array):
        return array
    longer = np.empty(max(needed, 2 * len(array)), array.dtype)
    longer[:used] = array[:used]
    return longer


@kernel
def _home(token: int, cells: int) -> np.int64:
    return np.int64(np.uint64(token ^ token >> 32) * _GOLDEN >> _HALF) & (cells - 1)


@kernel
def _cell(table: NDArray[Any], token: int) -> np.int64:
    """Where the token's list is, or the free cell where it would go."""
    cell = _home(token, len(table))
    while table[cell].room and table[cell].token != token:
        cell = (cell + 1) & (len(table) - 1)
    return cell


@kernel
def _claim(table: NDArray[Any], tokens: Ints) -> Ints:
    cells = np.empty(len(tokens), np.int64)
    for i in range(len(tokens)):
        prefetch(table, _home(tokens[min(i + _AHEAD, len(tokens) - 1)], len(table)))
        cells[i] = cell = _cell(table, tokens[i])
        if not table[cell].room:
            table[cell].token, table[cell].room = tokens[i], 1
    return cells


@kernel
def _move(table: NDArray[Any], postings: NDArray[Any], cells: Ints, rooms: Ints, start: int) -> None:
    for i in range(len(cells)):
        listed = table[cells[i]]
        for offset in range(listed.length):
            postings[start + offset] = postings[listed.start + offset]
        listed.start, listed.room = start, rooms[i]
        start += rooms[i]


@kernel
def _beyond(postings: NDArray[Any], start: int, end: int, reach: float) -> int:
    """The end of the postings whose reach, in steps, is over `reach`."""
    # Long lists are seldom read at all, and a search of one misses the cache at each step.
    if start == end or postings[start].reach <= reach:
        return start
    while start < end:
        middle = (start + end) >> 1
        if postings[middle].reach > reach:
            start = middle + 1
        else:
            end = middle
    return start


@kernel
def _post(
    table: NDArray[Any],
    postings: NDArray[Any],
    slots: Ints,
    starts: Ints,
    cells: Ints,
    weights: Floats,
    keys: Ints,
) -> None:
    for entry in range(len(cells)):
        keys[entry] = (-np.int64(table[cells[entry]].rank) << 32) + entry
    for row in range(len(slots)):
        for entry in range(starts[row + 1], starts[min(row + 2, len(slots))]):
            prefetch(postings, table[cells[entry]].start + table[cells[entry]].length - 1)
        sort_span(keys, starts[row], starts[row + 1])
        squares = 0.0
        for position in range(starts[row], starts[row + 1]):
            entry = keys[position] & _LOW_BITS
            squares += weights[entry] * weights[entry]
            reach = int(np.sqrt(squares) * _REACH_STEPS) + 1
            listed = table[cells[entry]]
            hole = listed.start + listed.length
            # Order within one reach is free, so each lower reach passes its first posting to its end.
            while hole > listed.start and postings[hole - 1].reach < reach:
                head = _beyond(postings, listed.start, hole, np.float64(postings[hole - 1].reach))
                postings[hole] = postings[head]
                hole = head
            postings[hole].slot, postings[hole].reach = slots[row], reach
            postings[hole].weight = int(weights[entry] * _WEIGHT_STEPS) + 1
            listed.length += 1


@kernel
def _scan(
    table: NDArray[Any],
    postings: NDArray[Any],
    starts: Ints,
    tokens: Ints,
    weights: Floats,
    floors: Floats,
    query: int,
    scores: NDArray[np.uint16],
    scratch: Ints,
    reaches: Floats,
    pairs: Ints,
) -> tuple[int, int, int]:
    keys, cells, ends, deeper = scratch[0], scratch[1], scratch[2], scratch[3]
    found = wasted = 0
    while query < len(floors) and found < _CANDIDATES_AT_ONCE:
        floor, first = floors[query], starts[query]
        if floor < 0:
            for slot in range(len(scores)):
                pairs[0, found], pairs[1, found] = query, slot
                found += 1
            query += 1
            continue

        for entry in range(starts[query + 1], starts[min(query + 2, len(floors))]):
            prefetch(table, _home(tokens[entry], len(table)))
        known = np.int64(0)
        for entry in range(starts[query + 1] - first):
            cells[entry] = _cell(table, tokens[first + entry])
            if table[cells[entry]].length:
                prefetch(postings, table[cells[entry]].start)
                keys[known] = (-np.int64(table[cells[entry]].rank) << 32) + entry
                known += 1
        sort_span(keys, np.int64(0), known)
        squares = 0.0
        for i in range(known):
            keys[i] &= _LOW_BITS
            squares += weights[first + keys[i]] * weights[first + keys[i]]
            reaches[i] = np.sqrt(squares) / _REACH_STEPS

        # What is left unread adds at most `unread` to any cosine. Reading deeper than the floor demands rules
        # more centers out before they are measured, so go on for as long as that is the cheaper way.
        unread = budget = 0.0
        for share in (1.0, 0.7, 0.4, 0.0):
            reads = 0
            for i in range(known):
                listed = table[cells[keys[i]]]
                deeper[i] = _beyond(
                    postings, listed.start, listed.start + listed.length, share * floor / reaches[i]
                )
                reads += deeper[i] - listed.start
            if share == 1.0:
                budget = reads * _READS_PER_CANDIDATE
            elif reads > budget:
                break
            ends, deeper, unread = deeper, ends, share * floor
            if reads <= known // 4:
                break

        touched = found
        for i in range(known):
            listed = table[cells[keys[i]]]
            weight = int(weights[first + keys[i]] * 65536) + 1
            if listed.length > 2 * listed.rank + 16:
                wasted += ends[i] - listed.start
            for position in range(np.uint64(listed.start), np.uint64(ends[i])):
                slot = postings[position].slot
                pairs[1, touched] = slot
                touched += scores[slot] == 0
                scores[slot] = min(scores[slot] + (weight * postings[position].weight >> 16) + 1, 65535)
        enough = int((floor - unread) * _WEIGHT_STEPS)
        for position in range(found, touched):
            slot = pairs[1, position]
            if scores[slot] >= enough:
                pairs[0, found], pairs[1, found] = query, slot
                found += 1
            scores[slot] = 0
        query += 1
    return query, found, wasted
