"""The layers and functions that neural networks are built from."""

from zyxf.nn import initializers
from zyxf.nn.activations import (
    celu,
    elu,
    gelu,
    glu,
    hard_sigmoid,
    hard_silu,
    hard_swish,
    hard_tanh,
    identity,
    leaky_relu,
    log1mexp,
    log_sigmoid,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    soft_sign,
    softplus,
    sparse_plus,
    sparse_sigmoid,
    squareplus,
    swish,
)
from zyxf.nn.attention import dot_product_attention
from zyxf.nn.batch_norm import BatchNorm, RunningStatistics
from zyxf.nn.convolution import Conv
from zyxf.nn.dropout import Dropout
from zyxf.nn.linear import Embedding, Linear
from zyxf.nn.module import Module, field, inference_mode
from zyxf.nn.multi_head import MultiHeadAttention
from zyxf.nn.norm_layers import GroupNorm, LayerNorm, RMSNorm
from zyxf.nn.normalization import log_softmax, logmeanexp, one_hot, softmax, standardize
from zyxf.nn.pooling import AdaptiveAvgPool, AvgPool, Flatten, MaxPool
from zyxf.nn.recurrent import GRUCell, LSTMCell
from zyxf.nn.scaled_products import scaled_dot_general, scaled_matmul
from zyxf.nn.sequential import Sequential
from zyxf.nn.state_dict import load_state_dict
from zyxf.numpy import tanh
from zyxf.scipy.special import logsumexp

__all__ = [
    "AdaptiveAvgPool",
    "AvgPool",
    "BatchNorm",
    "Conv",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GroupNorm",
    "LSTMCell",
    "LayerNorm",
    "Linear",
    "MaxPool",
    "Module",
    "MultiHeadAttention",
    "RMSNorm",
    "RunningStatistics",
    "Sequential",
    "celu",
    "dot_product_attention",
    "elu",
    "field",
    "gelu",
    "glu",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "identity",
    "inference_mode",
    "initializers",
    "leaky_relu",
    "load_state_dict",
    "log1mexp",
    "log_sigmoid",
    "log_softmax",
    "logmeanexp",
    "logsumexp",
    "mish",
    "one_hot",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "soft_sign",
    "softmax",
    "softplus",
    "sparse_plus",
    "sparse_sigmoid",
    "squareplus",
    "standardize",
    "swish",
    "tanh",
    "scaled_dot_general",
    "scaled_matmul",
]
