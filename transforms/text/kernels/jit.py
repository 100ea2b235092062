"""How kernels are compiled, and the processor instructions that numba does not offer."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros as _trailing_zeros
from numba.extending import intrinsic

# numba checks the types of a call when it compiles, and takes numpy's scalars for `int`.
Compiled = Callable[..., Any]
_BARE: Any = {"error_model": "numpy", "_nrt": False}


def kernel(function: Callable[..., Any]) -> Compiled:
    """Compiled on first use, kept on disk, and free of the GIL. Indices are not checked."""
    return _cached(function, error_model="numpy")


def bare_kernel(function: Callable[..., Any]) -> Compiled:
    """One that makes no arrays, and so counts no references. Each count would wait for memory."""
    return _cached(function, **_BARE)


def vectorised_kernel(function: Callable[..., Any]) -> Compiled:
    """One whose sums may be reordered, so that they use SIMD instructions."""
    return _cached(function, fastmath={"reassoc", "contract"})


def _cached(function: Callable[..., Any], **options: Any) -> Compiled:
    compiled: Any = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles its own
        compiled.enable_caching()
    return compiled


def helper(function: Callable[..., Any]) -> Compiled:
    """Of a bare kernel. LLVM inlines it, which compiles sooner than numba's own inlining."""
    return numba.njit(**_BARE | {"forceinline": True, "no_cpython_wrapper": True})(function)


def inlined(function: Callable[..., Any]) -> Compiled:
    """A kernel's helper, where a call would cost more than the work."""
    return numba.njit(inline="always", error_model="numpy")(function)


def call_llvm(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        read, keep, as_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, as_data)

    return types.void(array, types.intp), emit


def _word_at(context: Any, builder: Any, data: Any, arguments: Any) -> Any:
    start = context.make_array(data)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(64).as_pointer())


@intrinsic
def _load_word(_: Any, data: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_word_at(context, builder, data, arguments), align=1)

    return types.uint64(data, types.intp), emit


@intrinsic
def _store_word(_: Any, data: Any, index: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _word_at(context, builder, data, arguments), align=1)

    return types.void(data, types.intp, types.uint64), emit


# load_word(bytes, index): the eight bytes from there on, the first in the lowest bits.
load_word: Any = _load_word
store_word: Any = _store_word
# prefetch(array, flat index): starts loading that cache line. The index may be out of bounds.
prefetch: Any = _prefetch
trailing_zeros: Any = _trailing_zeros
