"""Ranking losses, their gradients, and metrics"""

import jax
import rax

from benchmarks.libraries.job import labels, normal


def run() -> dict:
    scores, relevance = normal(3, 6), labels(3, 6, classes=3).astype(float)
    losses = rax.softmax_loss, rax.pairwise_logistic_loss, rax.listmle_loss
    return {
        "gradients": [jax.jit(jax.grad(loss))(scores, relevance) for loss in losses],
        "metrics": [rax.ndcg_metric(scores, relevance, topn=3), rax.mrr_metric(scores, relevance)],
    }
