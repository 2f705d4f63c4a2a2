"""Gives a stored model other thresholds. The new canopies are built beside it, then swapped in."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
from msgspec.structs import replace

from stream_canopy.canopy import thresholds
from stream_canopy.config import Settings
from stream_canopy.engine import rebuild as sampled_rebuild
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Change, Founded, Patch, Plan, Tally
from stream_canopy.engine.kept import KeptModel
from stream_canopy.engine.model import Model
from stream_canopy.engine.modes import open_model
from stream_canopy.engine.shape import Shape
from stream_canopy.errors import CanopyError
from stream_canopy.spaces.base import Values
from stream_canopy.store import archive, cursors, paging, plans
from stream_canopy.store.commit import Commit, describe
from stream_canopy.store.connection import Store
from stream_canopy.store.keys import random_ids
from stream_canopy.store.ledger import RedisLedger, first_field, sampled, sampled_first
from stream_canopy.store.mirror import Mirror, Tip
from stream_canopy.store.pause import paused

_REPLACED = "centers counts records head origins stats samples kept marks labellers pieces queue log staged"
_ROWS_AT_ONCE = 1000


class _Draft:
    def __init__(self, store: Store) -> None:
        self.store = store
        cursors.create(store, "", {})
        mirror = Mirror(store)
        mirror.sync()
        assert mirror.tip
        self._tip = mirror.tip

    def commit(self, commit: Commit) -> None:
        commit.send(self.store, "", self._tip, {})
        if commit.entry is not None:
            self._tip = Tip(self._tip.number + 1, commit.stamp)

    def change(self, model: Model, change: Change) -> None:
        if len(model) > model.settings.canopy.max:
            raise CanopyError(
                f"t2 {model.shape.t2:g} gives more than canopy.max canopies; nothing was changed"
            )
        commit = Commit()
        commit.change(model, change)
        self.commit(commit)


def rebuild(settings: Settings, advance: Callable[[float], None] = lambda done: None) -> tuple[Model, Model]:
    """Takes `canopy.t1` and `canopy.t2` from the settings. Gives the model before and after."""
    store = Store(settings)
    archive.require(store)
    with paused(store) as pause:
        mirror = Mirror(store)
        mirror.sync()
        if not (old := mirror.model):
            raise CanopyError(f"model {store.name} has no canopies yet")
        pending = plans.queued(store)
        if any(page.labellers or page.moves for page in pending):
            raise CanopyError("a refinement is not published yet. Let a worker finish that, and try again")
        draft = _Draft(pause.draft)
        if isinstance(old, KeptModel):
            new = _from_records(old, settings, store, draft, advance)
        else:
            new = _from_samples(old, settings, store, draft, pending)
        pause.adopt(_REPLACED.split(), describe(new.shape))
    return old, new


def _open(old: Model, given: Settings, values: Values, groups: list[str] | None, draft: _Draft) -> Model:
    limits = replace(old.settings.canopy, t1=given.canopy.t1, t2=given.canopy.t2, max=given.canopy.max)
    settings = replace(old.settings, canopy=limits)
    rows = np.sort(np.random.default_rng(0).permutation(len(values))[: limits.warmup])
    groups = [groups[row] for row in rows] if groups and settings.input.group_by else None
    t1, t2 = thresholds.choose(old.space, values[rows], settings, groups)
    shape, commit = Shape(settings, old.shape.state, float(t1), float(t2)), Commit()
    commit.settle(shape)
    draft.commit(commit)
    return open_model(shape, random_ids)


def _from_records(
    old: KeptModel, settings: Settings, store: Store, draft: _Draft, advance: Callable[[float], None]
) -> Model:
    """Each record stays in its cluster until the next refinement, which passes the ids on."""
    batches = list(_in_small_batches(old.records()))
    groups = [group for batch in batches for group in batch.groups or ()]
    new = _open(old, settings, np.concatenate([batch.values for batch in batches]), groups, draft)
    new.restore(Patch(marks={"version": int(paging.get_all(store, store.keys.marks)["version"])}))
    for done, batch in enumerate(batches):
        draft.change(new, new.learn(batch))
        moves = zip(batch.ids, batch.groups or [""] * len(batch), old.clusters_of(batch), strict=True)
        draft.change(new, new.apply(Plan(moves={"records": list(moves)})))
        advance(done / len(batches))
    return new


def _in_small_batches(batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            yield batch.take(np.arange(start, min(len(batch), start + _ROWS_AT_ONCE)))


def _from_samples(
    old: Model, settings: Settings, store: Store, draft: _Draft, pending: list[plans.Page]
) -> Model:
    ledger = RedisLedger(store, old.space)
    kept = {group: sampled_rebuild.read_kept(old, group, ledger) for group in old.groups}
    values = np.concatenate([own.sample.values for own in kept.values()])
    new = _open(old, settings, values, [group for group, own in kept.items() for _ in own.sample.ids], draft)
    for group, own in kept.items():
        _write(draft, new, own, sampled_rebuild.replay(new, group, own))

    events = [event for page in pending for event in page.events]
    now = max(own.stats["at"].max() for own in kept.values())
    carried = sampled_rebuild.carry_over(old, new, ledger, events, RedisLedger(draft.store, new.space), now)
    first = next(carried, Plan())

    # The labellers take effect at once. The events wait in the queue for a worker to publish them.
    staging = plans.Staging(draft.store)
    staging.add(Plan(labellers=first.labellers))
    staging.seal(new.shape)
    for page in plans.queued(draft.store):
        commit = Commit()
        commit.page(page)
        draft.commit(commit)
    merged = {ended: heir for page in pending for ended, heir in page.merged.items()}
    staging = plans.Staging(draft.store)
    staging.add(Plan(events, merged))
    for plan in chain([first], carried):
        staging.add(Plan(plan.events, plan.merged))
    staging.seal(new.shape)
    return new


def _write(draft: _Draft, new: Model, kept: sampled_rebuild.Kept, rebuilt: sampled_rebuild.Rebuilt) -> None:
    founded, stats, reservoirs, firsts = rebuilt
    for start in range(0, len(stats), _ROWS_AT_ONCE):
        own = slice(start, start + _ROWS_AT_ONCE)
        some = Founded(founded.canopies[own], founded.groups[own], founded.born[own], founded.values[own])
        sums = (stats[own][field] for field in ("count", "members", "first", "last"))
        draft.change(new, Change(founded=some, tally=Tally(some.canopies, some.born, *sums)))
    keys, packed = draft.store.keys, new.space.pack(kept.sample.values)
    paging.set_many(
        draft.store, keys.stats, dict(zip(founded.canopies, map(np.void.tobytes, stats), strict=True))
    )
    samples = {
        f"{canopy}:{place}": sampled(kept.sample.ids[row], packed[row])
        for canopy, rows in zip(founded.canopies, reservoirs, strict=True)
        for place, row in enumerate(rows.tolist())
    }
    for canopy, rows in zip(founded.canopies, firsts, strict=True):
        for place, row in enumerate(rows.tolist()):
            payload = sampled_first(kept.sample.ids[row], packed[row], kept.stats["last"][row])
            samples |= {first_field(canopy, place): payload, canopy: b"%d" % (place + 1)}
    paging.set_many(draft.store, keys.samples, samples)
