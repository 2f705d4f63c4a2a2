"""Two workers beside the engine on its own, with nothing tuned."""

from sklearn.metrics import adjusted_mutual_info_score as agreement

from stream_canopy import Client
from tests.refine.mixtures import grid, labels_of, learnt, mixture
from tests.service.harness import steps


def test_two_workers_that_refine_on_the_way_score_as_a_file_does(rig):
    given = {"canopy.t1": "auto", "canopy.t2": "auto", "canopy.warmup": 300, "refine.every": "100ms"}
    model, (values, truth) = rig(given, partitions=2), mixture(4000, grid(7, 7, 4.6))
    workers, scores = [model.worker(), model.worker()], []
    client = Client(model.given["redis.url"], name=model.name)
    for start in range(0, 4000, 800):
        for partition in (0, 1):
            model.send_vectors(values[start + partition : start + 800 : 2], partition=partition)
        steps(workers, 40)
        scores.append(agreement(truth, [str(answer["cluster"]) for answer in client.match_many(values)]))
    assert [len(worker.vitals.heartbeat.partitions) for worker in workers] == [1, 1]
    assert scores[0] < agreement(truth, labels_of(learnt(values), values)) - 0.02 < scores[-1]
