"""A stand-in for the NVIDIA driver, on which the real CuPy and NVRTC run without a card. It needs Linux on x86-64.

`driver` takes the place of the documented C calls below CuPy. `gpu` has CUDA's rules for memory, streams and graphs,
and `ptx` executes the code that NVRTC has made. None of it shows speed, a card's memory model or its machine code.
"""
