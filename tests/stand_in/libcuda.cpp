// Takes the name libcuda.so.1 where there is no driver. redirect.py overwrites each function, so it needs some room.
#define CALL(name) \
  extern "C" __attribute__((aligned(32))) int name() { return 100; }

CALL(cuInit)
CALL(cuDeviceGetCount)
CALL(cuGetErrorName)
CALL(cuGetErrorString)
CALL(cuModuleLoadData)
CALL(cuModuleUnload)
CALL(cuModuleGetFunction)
CALL(cuFuncGetAttribute)
CALL(cuOccupancyMaxPotentialBlockSize)
CALL(cuLaunchKernel)

// NVRTC asks for the driver's cache with this, and does without when it fails.
CALL(cuGetExportTable)
