"""From the parts of one or more groups' samples to the plans that publish them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import TYPE_CHECKING

import numpy as np

from stream_canopy.engine.change import Plan, Sizes
from stream_canopy.refine.clusters import ClusterEvent, Partition, Report, Sample
from stream_canopy.refine.entry import Labelled, announce
from stream_canopy.refine.events import Published, compare
from stream_canopy.refine.identity import Succession

if TYPE_CHECKING:
    from stream_canopy.engine.model import Model


@dataclass
class Outcomes:
    """Groups are named and described together, since a step costs much the same for one as for many."""

    labelled: dict[str, Labelled] = field(default_factory=dict)
    _fits: dict[str, Partition | None] = field(default_factory=dict)

    def add(self, group: str, refined: tuple[Labelled, Partition] | None) -> None:
        """For a group that the method ran on, which therefore gets a new labeller."""
        self._fits[group] = None
        if refined:
            self.labelled[group], self._fits[group] = refined

    def plans(
        self,
        model: "Model",
        before: Mapping[str, Sizes],
        read: Callable[[Sequence[str]], Mapping[str, ClusterEvent]],
    ) -> Iterator[Plan]:
        """`before` has the live clusters of these groups, and `read` gives their latest events.

        The first plan has all the labellers. The events come some at a time.
        """
        published = Published(dict(chain.from_iterable(own.items() for own in before.values())), read)
        firsts = np.cumsum([0, *(own.labels.max() + 1 for own in self.labelled.values())]).tolist()
        succession, runs = self._announce(model, published, firsts)
        ids = {
            group: succession.ids[slice(*span)]
            for group, span in zip(self.labelled, pairwise(firsts), strict=True)
        }
        group_of = {cluster: group for group, own in chain(before.items(), ids.items()) for cluster in own}
        plan = self._relabel(ids)
        for events in runs:
            for event in events:
                if model.settings.input.group_by:
                    event["group"] = group_of[event["cluster"]]
                if "merged_into" in event:
                    plan.merged[event["cluster"]] = event["merged_into"]
            plan.events = events
            yield plan
            plan = Plan()
        if plan.labellers:
            yield plan

    def _relabel(self, ids: Mapping[str, list[str]]) -> Plan:
        plan, fits, self._fits = Plan(), self._fits, {}  # so that they are freed before the events are made
        for group, fit in fits.items():
            plan.labellers[group] = fit.labeller(ids[group]) if fit else None
            plan.report.add(fit.report if fit else Report())
        return plan

    def _announce(
        self, model: "Model", published: Published, firsts: list[int]
    ) -> tuple[Succession, Iterator[list[ClusterEvent]]]:
        if not self.labelled:
            return (nothing := Succession([], {}, {})), compare(published, nothing, [])
        samples, homes, labels, previous = zip(*self.labelled.values(), strict=True)
        sample = samples[0]
        if len(samples) > 1:
            sample = Sample(
                list(chain.from_iterable(own.ids for own in samples)),
                np.concatenate([own.values for own in samples]),
                np.concatenate([own.weights for own in samples]),
            )
        canopies, slots = model.as_slots(np.concatenate(homes))
        parts = np.concatenate([own + first for own, first in zip(labels, firsts, strict=False)])
        groups = np.arange(len(samples)).repeat(np.diff(firsts))
        return announce(
            canopies, sample, slots, parts, list(chain(*previous)), published, model.new_ids, groups
        )
