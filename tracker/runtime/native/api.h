#pragma once

// Marks the functions that Python calls through ctypes.
#define API extern "C" __attribute__((visibility("default")))
