"""Modules, layers and optimisers. JAX has none of them, so they have tests of their own."""

from tests.api.rows import TABLE

nn = TABLE.module("nn")
nn.covered("nn/test_module.py", "Module field inference_mode")
nn.covered(
    "nn/test_layers.py",
    "Linear Conv Embedding LayerNorm RMSNorm GroupNorm BatchNorm RunningStatistics Dropout "
    "MultiHeadAttention GRUCell LSTMCell",
)
nn.covered("nn/test_porting.py", "AdaptiveAvgPool AvgPool Flatten MaxPool Sequential load_state_dict")

optim = TABLE.module("optim")
optim.covered(
    "optim/test_training.py",
    "MultiSteps ema incremental_update cosine_similarity hinge_loss huber_loss kl_divergence l2_loss "
    "sigmoid_binary_cross_entropy smooth_labels softmax_cross_entropy squared_error "
    "softmax_cross_entropy_with_integer_labels",
)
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

TABLE.module("example_libraries.optimizers").covered(
    "example_libraries/test_optimizers.py",
    "JoinPoint Optimizer OptimizerState adagrad adam adamax clip_grads constant exponential_decay "
    "inverse_time_decay l2_norm make_schedule momentum nesterov optimizer pack_optimizer_state "
    "piecewise_constant polynomial_decay rmsprop rmsprop_momentum sgd sm3 unpack_optimizer_state",
)

TABLE.module("example_libraries.stax").covered(
    "example_libraries/test_stax.py",
    "AvgPool BatchNorm Conv Conv1DTranspose ConvTranspose Dense Dropout Elu Exp FanInConcat FanInSum "
    "FanOut Flatten Gelu GeneralConv GeneralConvTranspose Identity LeakyRelu LogSoftmax MaxPool Relu Selu "
    "Sigmoid Softmax Softplus SumPool Tanh elementwise parallel serial shape_dependent",
)
