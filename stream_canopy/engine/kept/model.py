"""The calls that change a model in upsert mode."""

from collections.abc import Callable, Iterator, Sequence

from stream_canopy.canopy.centers import NewIds
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Change, Ledger, Plan
from stream_canopy.engine.kept.base import HeldModel
from stream_canopy.engine.kept.draft import Draft
from stream_canopy.engine.kept.learning import Learning
from stream_canopy.engine.kept.records import in_arrival_order
from stream_canopy.engine.kept.refiner import Memory, Refiner
from stream_canopy.engine.shape import Shape
from stream_canopy.refine.clusters import Report, is_live


class KeptModel(HeldModel):
    def __init__(self, shape: Shape, new_ids: NewIds, version_floor: Callable[[], int] = lambda: 0) -> None:
        super().__init__(shape, new_ids)
        self._memory, self._version_floor = Memory(), version_floor

    def learn(self, batch: Batch) -> Change:
        return Learning(self._draft(), batch).run()

    def retire(self, canopies: Sequence[str]) -> Change:
        """The records that were nearest to these canopies are deleted. Their other members only leave."""
        draft = self._draft()
        gone = set(self.born_of(canopies))
        members = {record.id: record for born in gone for record in self.kept.by_canopy[born]}
        for record in in_arrival_order(members.values()):
            if record.canopies[0] in gone:
                draft.delete(0, record)
            else:
                draft.withdraw(record, gone)
        draft.retire(canopies)
        return draft.finish()

    def refine(self, ledger: Ledger, now: float, turns: int | None = None) -> Iterator[Plan]:
        return Refiner(self, self._memory).plans(ledger)

    def conclude(self) -> Report:
        """A first and last refinement that makes no events, for when only each record's cluster is wanted."""
        return Refiner(self, self._memory).conclude()

    def apply(self, plan: Plan) -> Change:
        """A record that was replaced since the plan was made moves too. The next plan looks at it again."""
        draft, moves = self._draft(), plan.moves or {}
        for name, group, cluster in moves.get("records", ()):
            record = self.kept.by_id.get(name)
            if record is not None and record.group == group and record.cluster != cluster:
                draft.move(record, cluster)
        for event in plan.events:
            if not is_live(event):
                # These arrived after the plan was made.
                for record in in_arrival_order(self.kept.by_cluster[event["cluster"]]):
                    draft.move(record, event.get("merged_into"))
        change, adopted = draft.finish(), super().apply(plan)
        change.events, change.merged = adopted.events, adopted.merged
        if "refined" in moves:
            self.refined, self.recipe = moves["refined"], moves["recipe"]
            change.marks |= {"refined": self.refined, "recipe": self.recipe}
        return change

    def _draft(self) -> Draft:
        self.version = max(self.version, self._version_floor())
        return Draft(self)
