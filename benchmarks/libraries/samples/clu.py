"""Gathers metrics over batches, and counts parameters"""

import flax
import jax
from clu import metrics, parameter_overview

from benchmarks.libraries.job import labels, normal


@flax.struct.dataclass
class Scores(metrics.Collection):
    accuracy: metrics.Accuracy
    loss: metrics.Average.from_output("loss")


@jax.jit
def with_batch(scores: Scores, logits: jax.Array) -> Scores:
    batch = Scores.single_from_model_output(logits=logits, labels=labels(8, classes=3), loss=logits[:, 0])
    return scores.merge(batch)


def run() -> dict:
    scores = with_batch(with_batch(Scores.empty(), normal(8, 3)), normal(8, 3, seed=1))
    return {"scores": scores.compute(), "size": parameter_overview.count_parameters({"w": normal(3, 4)})}
