from itertools import chain, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_canopy.refine.restriction import Lists, occupants, reach
from stream_canopy.spaces.base import Neighbours

memberships = st.lists(st.lists(st.integers(0, 9), unique=True, max_size=4), max_size=12)


def neighbours(rows):
    slots = np.array(list(chain(*rows)), np.int64)
    return Neighbours(np.cumsum([0, *map(len, rows)]), slots, np.zeros(len(slots)))


def plain(lists):
    return [lists.items[start:end].tolist() for start, end in pairwise(lists.starts)]


@given(memberships, memberships, st.integers(0, 3))
def test_each_row_reaches_just_those_that_share_a_canopy(left, right, skipped):
    skipped, (starts, slots, _) = min(skipped, len(left)), neighbours(left)
    found = plain(reach(starts[skipped:], slots, occupants(neighbours(right))))
    expected = [[j for j, other in enumerate(right) if set(own) & set(other)] for own in left[skipped:]]
    assert list(map(sorted, found)) == expected


@given(memberships, st.integers(1, 3))
def test_lists_are_cut_and_picked_like_python_lists(rows, most):
    lists = Lists(*neighbours(rows)[:2])
    assert plain(lists.heads(most)) == [row[:most] for row in rows]
    assert plain(lists.take(np.arange(len(rows))[::-2])) == rows[::-2]
