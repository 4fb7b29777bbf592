"""Arrays, compiled kernels and random draws that give the same bits on every machine."""

from byzwire.common.numerics.arrays import Array, Buffer, DType, Floats, Indices
from byzwire.common.numerics.jit import kernel, long_kernel, reduction

__all__ = ["Array", "Buffer", "DType", "Floats", "Indices", "kernel", "long_kernel", "reduction"]
