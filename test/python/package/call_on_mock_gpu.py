"""Calls the binding with tensors on the mock driver's second GPU, which PyTorch cannot make."""

import ctypes
import sys
from ctypes import byref, c_int, c_size_t, c_void_p

import numpy

sys.modules["torch"] = None  # The binding needs none, and its CUDA runtime would meet the mock.
import tvm_ffi  # noqa: E402

GPU, STREAM = 1, 0x5EED0
driver = ctypes.CDLL("libcuda.so.1")
get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Log(ctypes.Structure):
    """MockDriver.h's."""

    _fields_ = (
        ("counts", c_int * 4),
        ("blocking", c_int),
        ("contexts", c_int),
        ("stream", c_void_p),
    )


def upload(array):
    address, size = c_void_p(), c_size_t(array.nbytes)
    assert driver.cuMemAlloc_v2(byref(address), size) == 0
    assert driver.cuMemcpyHtoD_v2(address, c_void_p(array.ctypes.data), size) == 0
    # A DLTensor starts with its data and its device.
    capsule = array.__dlpack__()
    start = get_pointer(capsule, b"dltensor")
    c_void_p.from_address(start).value = address.value
    (c_int * 2).from_address(start + 8)[:] = (tvm_ffi.DLDeviceType.kDLCUDA, GPU)
    return tvm_ffi.from_dlpack(capsule)


device, context = c_int(), c_void_p()
assert driver.cuInit(0) == driver.cuDeviceGet(byref(device), GPU) == 0
assert driver.cuDevicePrimaryCtxRetain(byref(context), device) == 0
assert driver.cuCtxPushCurrent_v2(context) == 0
library = tvm_ffi.load_module(sys.argv[1]).make_module(lambda level, message: None)
x, weight, y = (upload(numpy.ones(shape, "float32")) for shape in ((1, 5, 8), (8, 4), (1, 5, 8)))

log = Log.in_dll(driver, "gdnMockLog")
blocking = log.blocking
with tvm_ffi.use_raw_stream(x.device, STREAM):
    # An emulator is for tensors on the host, so these must not get it.
    given = {"silu": False, "x": x, "weight": weight, "y": y}
    fields = library["signatures"]["causal_conv1d"]["fields"]
    arguments = (
        None,
        0,
        *(given.get(field["name"]) for field in fields),
    )  # No workspace or segment.
    convolve = library["det"]["causal_conv1d"]
    assert convolve("emu:sm_80", "", 0, 1, *arguments) == 0
assert (log.stream, log.blocking) == (STREAM, blocking)
try:
    convolve("", "tensor", 0, 1, *arguments)
except ValueError as error:
    assert "sm_86 has no schedule 'tensor'" in str(error)
else:
    sys.exit("the schedule did not reach the GPU")

result = numpy.zeros((5, 8), "float32")
capsule = y.__dlpack__()
address = c_void_p.from_address(get_pointer(capsule, b"dltensor"))
copy = (c_void_p(result.ctypes.data), address, c_size_t(result.nbytes))
assert driver.cuCtxPushCurrent_v2(context) == driver.cuMemcpyDtoH_v2(*copy) == 0
print(result[:, 0].tolist())
