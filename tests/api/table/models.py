"""Modules, layers and optimisers. JAX has none of them, so they have tests of their own."""

from tests.api.rows import TABLE

nn = TABLE.module("nn")
nn.covered("nn/test_module.py", "Module field inference_mode")
nn.covered(
    "nn/test_layers.py",
    "Linear Conv Embedding LayerNorm RMSNorm GroupNorm BatchNorm RunningStatistics Dropout "
    "MultiHeadAttention GRUCell LSTMCell",
)

optim = TABLE.module("optim")
optim.covered(
    "optim/test_optimizers.py",
    "sgd adam adamw rmsprop apply_updates clip clip_by_global_norm global_norm add_decayed_weights identity "
    "scale scale_by_adam scale_by_learning_rate scale_by_schedule trace "
    "chain masked partition multi_transform selective_transform set_to_zero "
    "GradientTransformation EmptyState OptState Params Schedule Updates",
)
optim.covered(
    "optim/test_schedules.py",
    "constant_schedule linear_schedule polynomial_schedule exponential_decay cosine_decay_schedule "
    "warmup_cosine_decay_schedule piecewise_constant_schedule join_schedules",
)
