"""A SIMD vector of floats as a numba type, which kernels can keep in a register on any processor.

Memory is reached by address, since an array would have its references counted by every thread.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ....transforms.text.kernels.jit import call_llvm

_target_context: Any = cpu_target.target_context
CPU_FEATURES = _target_context.codegen().magic_tuple()[2].split(",")
LANES = 16 if "+avx512f" in CPU_FEATURES else 8
LANE_BYTES = 4 * LANES
CACHE_LINE_BYTES = 64
VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LANE_INDICES = ir.VectorType(cgutils.int32_t, LANES)

SimdVector = Any  # it exists only within compiled code, where it has +, -, * and /
# What an intrinsic returns: its signature, and the function that emits its LLVM instructions.
Emitter = tuple[object, Callable[..., object]]


class _SimdType(types.Type):
    pass


_simd = _SimdType("lanes")
register_model(_SimdType)(lambda manager, type: models.PrimitiveModel(manager, type, VECTOR))


def _define_operator(operation: Callable[..., object], instruction: str) -> None:
    def result_type(a: object, b: object) -> _SimdType | None:
        return _simd if a == b == _simd else None

    def emit(_: object, builder: ir.IRBuilder, __: object, operands: list[ir.Value]) -> ir.Value:
        return getattr(builder, instruction)(*operands, flags=("contract",))

    type_callable(operation)(lambda _: result_type)
    lower_builtin(operation, _simd, _simd)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Emits a vector with the value in every lane."""
    first_lane = builder.insert_element(VECTOR(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first_lane, first_lane, _LANE_INDICES(None))


@intrinsic
def _load(_: object, address: object) -> Emitter:
    def emit(_: object, builder: ir.IRBuilder, __: object, arguments: list[ir.Value]) -> ir.Value:
        return builder.load(builder.inttoptr(arguments[0], VECTOR.as_pointer()), align=4)

    return _simd(types.intp), emit


@intrinsic
def _store(_: object, address: object, value: object) -> Emitter:
    def emit(_: object, builder: ir.IRBuilder, __: object, arguments: list[ir.Value]) -> None:
        builder.store(arguments[1], builder.inttoptr(arguments[0], VECTOR.as_pointer()), align=4)

    return types.void(types.intp, _simd), emit


@intrinsic
def _broadcast(_: object, value: object) -> Emitter:
    def emit(_: object, builder: ir.IRBuilder, __: object, arguments: list[ir.Value]) -> ir.Value:
        return splat(builder, arguments[0])

    return _simd(types.float32), emit


@intrinsic
def _load_broadcast(_: object, address: object) -> Emitter:
    def emit(_: object, builder: ir.IRBuilder, __: object, arguments: list[ir.Value]) -> ir.Value:
        pointer = builder.inttoptr(arguments[0], ir.FloatType().as_pointer())
        return splat(builder, builder.load(pointer))

    return _simd(types.intp), emit


@intrinsic
def _add_pairs(_: object, a: object, b: object) -> Emitter:
    def emit(_: object, builder: ir.IRBuilder, __: object, arguments: list[ir.Value]) -> object:
        a, b = arguments
        even = builder.shuffle_vector(a, b, _LANE_INDICES(list(range(0, 2 * LANES, 2))))
        odd = builder.shuffle_vector(a, b, _LANE_INDICES(list(range(1, 2 * LANES, 2))))
        return builder.fadd(even, odd)

    return _simd(_simd, _simd), emit


@intrinsic
def _prefetch(_: object, address: object) -> Emitter:
    def emit(_: object, builder: ir.IRBuilder, __: object, arguments: list[ir.Value]) -> None:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        to_write, to_keep, as_data = (cgutils.int32_t(flag) for flag in (1, 3, 1))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_write, to_keep, as_data)

    return types.void(types.intp), emit


# Kernels call these without the first argument, which numba supplies.
load: Any = _load
store: Any = _store
broadcast: Any = _broadcast  # puts one number in every lane
load_broadcast: Any = _load_broadcast  # does so with the number at an address
add_pairs: Any = _add_pairs  # adds neighbouring lanes: those of a, then those of b
prefetch: Any = _prefetch  # starts loading a cache line


def padded_width(dim: int) -> int:
    return math.ceil(dim / LANES) * LANES


def aligned_zeros(rows: int, dim: int) -> np.ndarray:
    """Returns a float32 table that starts on a cache line, with rows padded to whole vectors."""
    width = padded_width(dim)
    memory = np.zeros(rows * width + CACHE_LINE_BYTES // 4, np.float32)
    start = -memory.ctypes.data % CACHE_LINE_BYTES // 4
    return memory[start : start + rows * width].reshape(rows, width)
