"""The device and its tensors, which mix with no others and note each wait of the host for them."""

import sys
from functools import partial

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
NAME = "pretend"
# The host needs the result of these, or its shape.
SYNCHRONOUS = {
    *(aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select),
    *(aten._unique2, aten.unique_dim, aten.bincount, aten.repeat_interleave),
}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
FACTORIES = [
    *(aten.empty.memory_format, aten.empty_strided.default),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step),
]

waits = []  # the function of textmill that caused each


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def manual_seed(self, seed):
        """Its random numbers are the CPU's."""


backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
torch.__future__.set_overwrite_module_params_on_conversion(True)
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device(NAME, 0)


class PretendTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    def __new__(cls, on_host):
        layout = on_host.shape, on_host.stride(), on_host.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=on_host.dtype, device=DEVICE)
        tensor.on_host = on_host
        return tensor

    def __repr__(self):
        return f"PretendTensor({self.on_host})"

    def tolist(self):
        return self.detach().cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        to_host = (kwargs.get("device") or DEVICE).type == "cpu"
        _enforce_rules(operator.overloadpacket, args, kwargs, to_host)

        host_args, host_kwargs = tree_map_only(cls, lambda each: each.on_host, (args, kwargs))
        if "device" in kwargs:
            host_kwargs["device"] = torch.device("cpu")
        result = operator(*host_args, **host_kwargs)
        if to_host:
            return result
        changed = _tensors_in(args, kwargs) if operator._schema.is_mutable else []
        originals = {id(getattr(each, "on_host", each)): each for each in changed}
        result = tree_map_only(torch.Tensor, lambda t: originals.get(id(t), cls(t)), result)
        if torch.Tag.inplace_view in operator.tags:
            return return_and_correct_aliasing(operator, args, kwargs, result)
        return result


class Generator(torch.Generator):
    """Replaces torch's, which cannot be made for this device."""

    on_device = {}  # noqa: RUF012 - by address, since an operator is handed another object

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        if torch.device(device).type == NAME:
            cls.on_device[generator._cdata] = generator
        return generator


def _enforce_rules(operator, args, kwargs, to_host):
    if operator is aten.copy_:
        _note_copy(args[1], args[0])
        return
    strays = [each for each in _tensors_in(args, kwargs) if each.dim() and each.is_cpu]
    if operator in INDEXING and not args[0].is_cpu:
        indices = _tensors_in(args[1])
        strays = [each for each in strays if not any(each is index for index in indices)]
        if any(index.is_cpu or index.dtype == torch.bool for index in indices):
            waits.append(_caller())
    elif operator in SYNCHRONOUS or (to_host and operator is aten._to_copy):
        waits.append(_caller())

    if strays:
        raise RuntimeError(f"{operator} got tensors on two devices.")
    if kwargs.get("generator") and kwargs["generator"]._cdata not in Generator.on_device:
        raise RuntimeError(f"{operator} got a generator of the CPU.")
    if operator is aten._log_softmax and args[0].dtype == torch.bfloat16:
        raise RuntimeError("A log-softmax in bf16 is several hundredths of a nat off.")


def _note_copy(source, target):
    """A copy to the device waits for it too, unless `to_device` has pinned the memory."""
    if target.is_cpu or (source.is_cpu and _caller() != "to_device"):
        waits.append(_caller())


def _tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _caller():
    frame = sys._getframe()
    while frame and not frame.f_globals["__name__"].startswith("textmill."):
        frame = frame.f_back
    return frame.f_code.co_qualname if frame else "a test"


def _create(factory, *args, **kwargs):
    return PretendTensor(factory(*args, **kwargs | {"device": torch.device("cpu")}))


def _fill_from_host(source, target, non_blocking=False):
    """`torch.tensor(..., device=...)` comes here, past `__torch_dispatch__`."""
    _note_copy(source, target)
    target.on_host.copy_(getattr(source, "on_host", source))
    return target


_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", _fill_from_host, "PrivateUse1")
for _factory in FACTORIES:
    _library.impl(_factory, partial(_create, _factory), "PrivateUse1")
