"""The two inner loops of GloVe: in explicit x86 vectors, and as portable twins.

A row of a table is `width` weights, then AdaGrad's `width` sums. The x86 loops use the processor's
approximate reciprocal square root, so their results differ from the twins' in the fourth digit.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ....transforms.text.kernels.jit import call_llvm
from ..word2vec.lanes import FEATURES, LANES, VECTOR, new_rows, splat

CLIP = 100.0

IS_X86 = "+avx2" in FEATURES
_FAST = ("fast",)


@numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy")
def portable_dot(words: np.ndarray, i: int, contexts: np.ndarray, j: int) -> np.float32:
    total = np.float32(0)
    for k in range(words.shape[1] // 2):
        total += words[i, k] * contexts[j, k]
    return total


@numba.njit(fastmath={"contract", "arcp"}, error_model="numpy")
def portable_adagrad(
    words: np.ndarray, i: int, contexts: np.ndarray, j: int, slope: np.float32, rate: np.float32
) -> None:
    """The authors' AdaGrad: the rate is inside the sums, and a step uses the sum before it."""
    width, clip = words.shape[1] // 2, np.float32(CLIP)
    w = words[i, :width]
    w_sums = words[i, width:]
    c = contexts[j, :width]
    c_sums = contexts[j, width:]
    for k in range(width):
        w_step = rate * min(max(slope * c[k], -clip), clip)
        c_step = rate * min(max(slope * w[k], -clip), clip)
        w[k] -= w_step / np.sqrt(w_sums[k])
        c[k] -= c_step / np.sqrt(c_sums[k])
        w_sums[k] += w_step * w_step
        c_sums[k] += c_step * c_step


def _rows(context: Any, builder: Any, table: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """Vector pointers to the two rows, and the number of vectors in a width."""
    pointers, columns = [], None
    for array, row in (arguments[0:2], arguments[2:4]):
        array = context.make_array(table)(context, builder, array)
        columns = builder.extract_value(array.shape, 1)
        start = builder.gep(array.data, [builder.mul(row, columns)])
        pointers.append(builder.bitcast(start, VECTOR.as_pointer()))
    return pointers[0], pointers[1], builder.udiv(columns, cgutils.intp_t(2 * LANES))


def _reciprocal_root(builder: Any, value: Any) -> Any:
    if LANES == 8:
        return call_llvm(builder, "llvm.x86.avx.rsqrt.ps.256", VECTOR, value)
    every_lane = ir.IntType(16)(-1)
    return call_llvm(builder, "llvm.x86.avx512.rsqrt14.ps.512", VECTOR, value, value, every_lane)


def _clip(builder: Any, value: Any) -> Any:
    for beyond, limit in ((">", VECTOR([CLIP] * LANES)), ("<", VECTOR([-CLIP] * LANES))):
        value = builder.select(builder.fcmp_ordered(beyond, value, limit), limit, value)
    return value


@intrinsic
def _x86_dot(_: Any, words: Any, i: Any, contexts: Any, j: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        w, c, vectors = _rows(context, builder, words, arguments)
        total = cgutils.alloca_once_value(builder, VECTOR(None))
        with cgutils.for_range(builder, vectors) as loop:
            pair = (builder.load(builder.gep(row, [loop.index]), align=4) for row in (w, c))
            product = builder.fmul(*pair, flags=_FAST)
            builder.store(builder.fadd(builder.load(total), product, flags=_FAST), total)
        name, scalar = f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType()
        result = call_llvm(builder, name, scalar, scalar(0), builder.load(total))
        result.fastmath.add("reassoc")
        return result

    return types.float32(words, types.intp, contexts, types.intp), emit


@intrinsic
def _x86_adagrad(_: Any, words: Any, i: Any, contexts: Any, j: Any, slope: Any, rate: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        w, c, vectors = _rows(context, builder, words, arguments)
        slope, rate = splat(builder, arguments[4]), splat(builder, arguments[5])
        with cgutils.for_range(builder, vectors) as loop:
            places = [builder.gep(row, [loop.index]) for row in (w, c)]
            old = [builder.load(place, align=4) for place in places]
            for place, own, other in zip(places, old, old[::-1], strict=True):
                step = builder.fmul(rate, _clip(builder, builder.fmul(slope, other)))
                sums_place = builder.gep(place, [vectors])
                sums = builder.load(sums_place, align=4)
                scaled = builder.fmul(step, _reciprocal_root(builder, sums), flags=("contract",))
                builder.store(builder.fsub(own, scaled, flags=("contract",)), place, align=4)
                square = builder.fmul(step, step, flags=("contract",))
                builder.store(builder.fadd(sums, square, flags=("contract",)), sums_place, align=4)

    return types.void(words, types.intp, contexts, types.intp, types.float32, types.float32), emit


dot: Any = _x86_dot if IS_X86 else portable_dot
adagrad: Any = _x86_adagrad if IS_X86 else portable_adagrad


def new_table(rows: int, dim: int) -> np.ndarray:
    """Weights of 0 and sums of 1, padded to whole vectors, and aligned to cache lines."""
    width = -(-dim // LANES) * LANES
    table = new_rows(rows, 2 * width)
    table[:, width:] = 1
    return table
