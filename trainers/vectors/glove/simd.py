"""The two inner loops of GloVe, each in explicit x86 vectors and in a portable version.

A row of a table has `width` weights, and then AdaGrad's `width` sums of squares. The x86 loops use
the processor's approximate reciprocal square root, so their results differ from the portable ones
in the fourth digit.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ....transforms.text.kernels.jit import call_llvm
from ..word2vec.lanes import (
    CPU_FEATURES,
    LANES,
    VECTOR,
    Emitter,
    aligned_zeros,
    padded_width,
    splat,
)

GRADIENT_CLIP = 100.0
HAS_AVX2 = "+avx2" in CPU_FEATURES
_FAST = ("fast",)
_CONTRACT = ("contract",)


@numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy")
def portable_dot(words: np.ndarray, i: int, contexts: np.ndarray, j: int) -> np.float32:
    total = np.float32(0)
    for k in range(words.shape[1] // 2):
        total += words[i, k] * contexts[j, k]
    return total


@numba.njit(fastmath={"contract", "arcp"}, error_model="numpy")
def portable_adagrad(
    words: np.ndarray,
    i: int,
    contexts: np.ndarray,
    j: int,
    weighted_error: np.float32,
    learning_rate: np.float32,
) -> None:
    """As in the authors' program, the sums include the learning rate, and are updated last."""
    width = words.shape[1] // 2
    clip = np.float32(GRADIENT_CLIP)
    w = words[i, :width]
    w_sums = words[i, width:]
    c = contexts[j, :width]
    c_sums = contexts[j, width:]
    for k in range(width):
        w_step = learning_rate * min(max(weighted_error * c[k], -clip), clip)
        c_step = learning_rate * min(max(weighted_error * w[k], -clip), clip)
        w[k] -= w_step / np.sqrt(w_sums[k])
        c[k] -= c_step / np.sqrt(c_sums[k])
        w_sums[k] += w_step * w_step
        c_sums[k] += c_step * c_step


def _row_pointers(
    context: Any, builder: Any, table_type: types.Type, arguments: Any
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Returns vector pointers to `words[i]` and `contexts[j]`, and the vectors in a width."""
    pointers = []
    columns = None
    for table, row in (arguments[0:2], arguments[2:4]):
        array = context.make_array(table_type)(context, builder, table)
        columns = builder.extract_value(array.shape, 1)
        start = builder.gep(array.data, [builder.mul(row, columns)])
        pointers.append(builder.bitcast(start, VECTOR.as_pointer()))
    return pointers[0], pointers[1], builder.udiv(columns, cgutils.intp_t(2 * LANES))


def _reciprocal_root(builder: Any, value: ir.Value) -> ir.Value:
    if LANES == 8:
        return call_llvm(builder, "llvm.x86.avx.rsqrt.ps.256", VECTOR, value)
    every_lane = ir.IntType(16)(-1)
    return call_llvm(builder, "llvm.x86.avx512.rsqrt14.ps.512", VECTOR, value, value, every_lane)


def _clip(builder: Any, value: ir.Value) -> ir.Value:
    highest = VECTOR([GRADIENT_CLIP] * LANES)
    lowest = VECTOR([-GRADIENT_CLIP] * LANES)
    value = builder.select(builder.fcmp_ordered(">", value, highest), highest, value)
    return builder.select(builder.fcmp_ordered("<", value, lowest), lowest, value)


@intrinsic
def _x86_dot(_: object, words: types.Type, i: object, contexts: types.Type, j: object) -> Emitter:
    def emit(context: Any, builder: Any, _: object, arguments: Any) -> ir.Value:
        w, c, vectors = _row_pointers(context, builder, words, arguments)
        total = cgutils.alloca_once_value(builder, VECTOR(None))
        with cgutils.for_range(builder, vectors) as loop:
            pair = (builder.load(builder.gep(row, [loop.index]), align=4) for row in (w, c))
            product = builder.fmul(*pair, flags=_FAST)
            builder.store(builder.fadd(builder.load(total), product, flags=_FAST), total)
        scalar = ir.FloatType()
        reduction = f"llvm.vector.reduce.fadd.v{LANES}f32"
        result = call_llvm(builder, reduction, scalar, scalar(0), builder.load(total))
        result.fastmath.add("reassoc")
        return result

    return types.float32(words, types.intp, contexts, types.intp), emit


@intrinsic
def _x86_adagrad(
    _: object,
    words: types.Type,
    i: object,
    contexts: types.Type,
    j: object,
    weighted_error: object,
    learning_rate: object,
) -> Emitter:
    def emit(context: Any, builder: Any, _: object, arguments: Any) -> None:
        w, c, vectors = _row_pointers(context, builder, words, arguments)
        errors = splat(builder, arguments[4])
        learning_rates = splat(builder, arguments[5])
        with cgutils.for_range(builder, vectors) as loop:
            pointers = [builder.gep(row, [loop.index]) for row in (w, c)]
            old = [builder.load(pointer, align=4) for pointer in pointers]
            for pointer, weights, partner in zip(pointers, old, old[::-1], strict=True):
                step = builder.fmul(learning_rates, _clip(builder, builder.fmul(errors, partner)))
                sums_pointer = builder.gep(pointer, [vectors])
                sums = builder.load(sums_pointer, align=4)
                scaled = builder.fmul(step, _reciprocal_root(builder, sums), flags=_CONTRACT)
                builder.store(builder.fsub(weights, scaled, flags=_CONTRACT), pointer, align=4)
                square = builder.fmul(step, step, flags=_CONTRACT)
                builder.store(builder.fadd(sums, square, flags=_CONTRACT), sums_pointer, align=4)

    return types.void(words, types.intp, contexts, types.intp, types.float32, types.float32), emit


dot: Any = _x86_dot if HAS_AVX2 else portable_dot
adagrad: Any = _x86_adagrad if HAS_AVX2 else portable_adagrad


def new_table(rows: int, dim: int) -> np.ndarray:
    """Returns weights of 0 and sums of 1, padded to whole vectors and aligned to cache lines."""
    width = padded_width(dim)
    table = aligned_zeros(rows, 2 * width)
    table[:, width:] = 1
    return table
