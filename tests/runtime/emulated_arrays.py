"""CuPy's arrays on an emulated GPU, as far as filters need them. NumPy does the work, under CuPy's restrictions.

An array does not mix with NumPy's or turn into one unasked. It must be made and used under a stream of the engine,
and another stream may use it only after the host has waited for the first.
"""

from types import ModuleType

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.mixins import NDArrayOperatorsMixin

_FUNCTIONS = ("arange", "zeros", "ones", "full", "empty", "stack", "concatenate", "where", "hypot", "sqrt", "abs")
_METHODS = ("astype", "all", "any", "sum", "min", "max", "copy", "reshape")


def array_module(gpu):
    def stream():
        return getattr(gpu.thread, "stream", None) or _refuse("an array is used on the null stream")

    def plain(value):
        if isinstance(value, ndarray):
            if value.made_on not in (None, stream()) and value.made_on.host_waits == value.made_after:
                gpu.faults.append("an array is used while another stream may still be making it")
            return value.values
        if isinstance(value, np.ndarray):
            _refuse("a NumPy array is mixed with a CuPy array")
        return type(value)(map(plain, value)) if isinstance(value, tuple | list) else value

    def made(values):
        array = object.__new__(ndarray)
        array.values, array.made_on = np.asarray(values), stream()
        array.made_after = array.made_on.host_waits
        return array

    def lifted(function):
        return lambda *arguments, **options: made(function(*plain(arguments), **options))

    class ndarray(NDArrayOperatorsMixin):
        def __init__(self, shape, dtype, memptr, strides):
            self.memory, self.made_on = memptr.mem, None
            self.values = np.ndarray(
                shape, dtype, gpu.memory_at(memptr.mem.ptr, memptr.mem.size), memptr.offset, strides
            )

        def __getattr__(self, name):
            if name in _METHODS:
                return lambda *arguments, **options: lifted(getattr(np.ndarray, name))(self, *arguments, **options)
            if name in ("dtype", "shape", "ndim", "size", "strides"):
                return getattr(self.values, name)
            raise AttributeError(name)

        def __array_ufunc__(self, ufunc, method, *inputs):
            return lifted(getattr(ufunc, method))(*inputs)

        def __array__(self, *_, **__):
            _refuse("Implicit conversion to a NumPy array is not allowed")

        def __len__(self):
            return len(self.values)

        def __getitem__(self, index):
            return made(plain(self)[plain(index)])

        def __setitem__(self, index, values):
            plain(self)[plain(index)] = plain(values)
            start, end = byte_bounds(self.values[plain(index)])
            gpu.kernels.written(start, end - start)

        def __int__(self):
            return int(self.get())

        def get(self):
            gpu.synchronize(stream())
            return self.values.copy()

    cupy = ModuleType("cupy")
    cupy.ndarray = ndarray
    cupy.asarray = lambda values: values if isinstance(values, ndarray) else made(np.array(values))
    vars(cupy).update({name: lifted(getattr(np, name)) for name in _FUNCTIONS})
    return cupy


def _refuse(reason):
    raise TypeError(reason)
