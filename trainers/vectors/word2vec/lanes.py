"""Several floats as one value that kernels can keep in a register, on any processor.

Memory is reached by address, since an array would have its references counted by every thread.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ....transforms.text.kernels.jit import call_llvm

_context: Any = cpu_target.target_context
FEATURES = _context.codegen().magic_tuple()[2].split(",")
LANES = 16 if "+avx512f" in FEATURES else 8
LANE_BYTES = 4 * LANES
VECTOR = ir.VectorType(ir.FloatType(), LANES)
_PLACES = ir.VectorType(cgutils.int32_t, LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(operation, _lanes, _lanes)(
        lambda _, builder, __, pair: getattr(builder, instruction)(*pair, flags=("contract",))
    )


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(VECTOR(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, _PLACES(None))


@intrinsic
def _load(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, given: Any) -> Any:
        return builder.load(builder.inttoptr(given[0], VECTOR.as_pointer()), align=4)

    return _lanes(types.intp), emit


@intrinsic
def _store(_: Any, address: Any, value: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, given: Any) -> None:
        builder.store(given[1], builder.inttoptr(given[0], VECTOR.as_pointer()), align=4)

    return types.void(types.intp, _lanes), emit


@intrinsic
def _spread(_: Any, value: Any) -> Any:
    return _lanes(types.float32), lambda _, builder, __, given: splat(builder, given[0])


@intrinsic
def _load_one(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, given: Any) -> Any:
        return splat(builder, builder.load(builder.inttoptr(given[0], ir.FloatType().as_pointer())))

    return _lanes(types.intp), emit


@intrinsic
def _add_pairs(_: Any, a: Any, b: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, given: Any) -> Any:
        even, odd = (_PLACES(list(range(first, 2 * LANES, 2))) for first in (0, 1))
        return builder.fadd(*(builder.shuffle_vector(*given, places) for places in (even, odd)))

    return _lanes(_lanes, _lanes), emit


@intrinsic
def _fetch(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, given: Any) -> None:
        flags = (cgutils.int32_t(flag) for flag in (1, 3, 1))  # to write, to keep, as data
        pointer = builder.inttoptr(given[0], cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *flags)

    return types.void(types.intp), emit


load: Any = _load
store: Any = _store
spread: Any = _spread  # one number in every lane
load_one: Any = _load_one  # the same, from an address
add_pairs: Any = _add_pairs  # the sums of neighbouring lanes: a's, then b's
fetch: Any = _fetch  # starts loading a cache line


def new_rows(rows: int, dim: int) -> np.ndarray:
    """Zeros, padded to whole lanes and aligned to them."""
    width = -(-dim // LANES) * LANES
    memory = np.zeros(rows * width + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + rows * width].reshape(rows, width)
