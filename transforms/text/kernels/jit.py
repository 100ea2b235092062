"""How kernels are compiled, and the processor instructions that numba does not offer.

Every kernel is compiled in a new user's first run, so its compile time matters. The cheapest kind
is a `bare_kernel` that fills arrays which Python has allocated, and calls only `helper` functions.
numba compiles each numpy function, array expression and slice assignment inside a kernel as well.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.cpython.unsafe.numbers import trailing_zeros as _trailing_zeros
from numba.extending import intrinsic, register_jitable

# numba checks the types of a call when it compiles, and takes numpy's scalars for `int`.
Compiled = Callable[..., Any]


def kernel(function: Compiled) -> Compiled:
    """Compiles on first use, caches on disk, and releases the GIL. Indices are not checked."""
    return _compile_cached(function, error_model="numpy")


def bare_kernel(function: Compiled) -> Compiled:
    """A kernel that creates no arrays, and so needs no reference counts, which wait for memory."""
    return _compile_cached(function, error_model="numpy", _nrt=False)


def vectorised_kernel(function: Compiled) -> Compiled:
    """A kernel whose sums may be reordered, so that they use SIMD instructions."""
    return _compile_cached(function, fastmath={"reassoc", "contract"})


def _compile_cached(function: Compiled, **options: Any) -> Compiled:
    options["no_cfunc_wrapper"] = True  # Only a kernel that is passed as a C pointer needs one.
    compiled: Any = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        compiled.enable_caching()
    return compiled


def helper(function: Compiled) -> Compiled:
    """A function for kernels to call. It must neither create nor return an array.

    LLVM inlines it, which compiles faster than numba's own inlining. Unlike a jitted function, it
    is not compiled again for each literal argument.
    """
    return register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function)


def inlined(function: Compiled) -> Compiled:
    """A function that numba copies into each caller, and so compiles with the caller's options."""
    return numba.njit(inline="always", error_model="numpy")(function)


def call_llvm(builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _element_address(
    context: BaseContext,
    builder: ir.IRBuilder,
    array: types.Array,
    arguments: Sequence[ir.Value],
    pointer_type: ir.Type,
) -> Any:
    """The first two `arguments` are an array and a flat index into it."""
    data = context.make_array(array)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointer_type)


_WORD_POINTER = ir.IntType(64).as_pointer()


@intrinsic
def _prefetch(_: object, array: types.Array, index: types.Integer) -> Any:
    """Starts loading the cache line at a flat index, which may be out of bounds."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: object, arguments: list) -> None:
        address = _element_address(context, builder, array, arguments, cgutils.voidptr_t)
        for_reading = cgutils.int32_t(0)
        in_all_caches = cgutils.int32_t(3)
        as_data = cgutils.int32_t(1)
        call_llvm(
            builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, in_all_caches, as_data
        )

    return types.void(array, types.intp), emit


@intrinsic
def _load_word(_: object, data: types.Array, index: types.Integer) -> Any:
    """Reads the eight bytes from an index on, with the first in the lowest bits."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: object, arguments: list) -> ir.Value:
        address = _element_address(context, builder, data, arguments, _WORD_POINTER)
        return builder.load(address, align=1)

    return types.uint64(data, types.intp), emit


@intrinsic
def _store_word(_: object, data: types.Array, index: types.Integer, word: types.Integer) -> Any:
    def emit(context: BaseContext, builder: ir.IRBuilder, _: object, arguments: list) -> None:
        address = _element_address(context, builder, data, arguments, _WORD_POINTER)
        builder.store(arguments[2], address, align=1)

    return types.void(data, types.intp, types.uint64), emit


# A type checker would expect callers to pass the typing context, which numba supplies.
load_word: Any = _load_word
store_word: Any = _store_word
prefetch: Any = _prefetch
trailing_zeros: Any = _trailing_zeros
