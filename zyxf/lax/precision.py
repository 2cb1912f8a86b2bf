"""The ways to say how exact a product must be."""

import enum
from typing import Any, NamedTuple

from zyxf.graph import dtypes
from zyxf.graph.dtypes import DType
from zyxf.settings import PRECISIONS, config


class Precision(enum.Enum):
    """How much of float32's precision a matmul or a convolution may trade for speed.

    `DEFAULT` and `HIGH` let tensor cores round the operands to TF32. `HIGHEST` trades none.
    """

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> "Precision":
        name = "default" if value is None else value
        if not isinstance(name, str) or name not in PRECISIONS:
            raise ValueError(
                f"precision must be a Precision or one of {list(PRECISIONS)}, but got {value!r}."
            )
        return cls[PRECISIONS[name].upper()]

    def __repr__(self) -> str:
        return f"Precision.{self.name}"

    def __str__(self) -> str:
        return self.name


class DotAlgorithmPreset(enum.Enum):
    """A `precision` that names the operands' formats and the sum's.

    Those that stand for float32 or for TF32 mean `HIGHEST` and `HIGH`. The others round the operands and the
    result to their formats, and sum at least as exactly as they say. Convolutions do not take those.
    """

    DEFAULT = enum.auto()
    ANY_F8_ANY_F8_F32 = enum.auto()
    ANY_F8_ANY_F8_F32_FAST_ACCUM = enum.auto()
    ANY_F8_ANY_F8_ANY = enum.auto()
    ANY_F8_ANY_F8_ANY_FAST_ACCUM = enum.auto()
    F16_F16_F16 = enum.auto()
    F16_F16_F32 = enum.auto()
    BF16_BF16_BF16 = enum.auto()
    BF16_BF16_F32 = enum.auto()
    BF16_BF16_F32_X3 = enum.auto()
    BF16_BF16_F32_X6 = enum.auto()
    BF16_BF16_F32_X9 = enum.auto()
    TF32_TF32_F32 = enum.auto()
    TF32_TF32_F32_X3 = enum.auto()
    F32_F32_F32 = enum.auto()
    F64_F64_F64 = enum.auto()

    def __repr__(self) -> str:
        return f"DotAlgorithmPreset.{self.name}"


_PRESETS = {"DEFAULT": "default", "TF32_TF32_F32": "high"} | dict.fromkeys(
    ["F32_F32_F32", "TF32_TF32_F32_X3", "BF16_BF16_F32_X3", "BF16_BF16_F32_X6", "BF16_BF16_F32_X9"], "highest"
)


_FORMATS = {"F16": dtypes.FLOAT16, "BF16": dtypes.BFLOAT16, "F32": dtypes.FLOAT32, "F64": dtypes.FLOAT64}


class DotAlgorithm(NamedTuple):
    """A `precision` for `dot_general`: the dtypes that the operands, and then their sum, are rounded to.

    An operand of several components is not rounded. The sum is at least as exact as the last fields ask.
    """

    lhs_precision_type: Any
    rhs_precision_type: Any
    accumulation_type: Any
    lhs_component_count: int = 1
    rhs_component_count: int = 1
    num_primitive_operations: int = 1
    allow_imprecise_accumulation: bool = False


def _preset_name(precision: Any) -> str | None:
    name = precision.name if isinstance(precision, DotAlgorithmPreset) else precision
    return name if isinstance(name, str) and name in DotAlgorithmPreset.__members__ else None


def algorithm_of(precision: Any, lhs: DType, rhs: DType) -> DotAlgorithm | None:
    """None unless `precision` names dtypes to round these operands to."""
    if isinstance(precision, DotAlgorithm):
        left = precision.lhs_precision_type if precision.lhs_component_count == 1 else lhs
        right = precision.rhs_precision_type if precision.rhs_component_count == 1 else rhs
        return precision._replace(lhs_precision_type=left, rhs_precision_type=right)
    if (name := _preset_name(precision)) is None or name in _PRESETS:
        return None
    if not name.startswith("ANY_F8"):
        operand, _, total = name.split("_")
        return DotAlgorithm(_FORMATS[operand], _FORMATS[operand], _FORMATS[total])
    if lhs not in dtypes.FLOAT8 or rhs not in dtypes.FLOAT8:
        raise ValueError(f"The precision {name} needs float8 operands, but got {lhs} and {rhs}.")
    return DotAlgorithm(lhs, rhs, dtypes.FLOAT32, allow_imprecise_accumulation=name.endswith("FAST_ACCUM"))


PrecisionLike = (
    Precision | str | tuple[Precision, Precision] | tuple[str, str] | DotAlgorithm | DotAlgorithmPreset | None
)


def precision_name(precision: Any) -> str:
    """The name of the precision to use. Of a pair, one for each operand, the higher serves both."""
    if precision is None:
        precision = config.read("default_matmul_precision")
    if (preset := _preset_name(precision)) is not None:
        if preset not in _PRESETS:
            raise NotImplementedError(
                f"Only dot_general takes the precision {preset}. Convert the operands with astype, and "
                "give a preferred_element_type."
            )
        return _PRESETS[preset]
    pair = precision if isinstance(precision, tuple | list) and len(precision) == 2 else (precision,)
    return max(map(Precision, pair), key=lambda level: level.value).name.lower()
