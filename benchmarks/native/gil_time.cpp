// Preloaded into Python, it adds up the CPU time that threads spend between taking the GIL and letting it go.
// A release that the dynamic linker does not see counts as held, so the sum is an upper bound.
#include <dlfcn.h>
#include <time.h>

#include <atomic>

namespace {

std::atomic<long long> held{0};
thread_local long long taken_at = 0;

long long thread_nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

}  // namespace

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED void* PyEval_SaveThread() {
  static const auto release = (void* (*)())dlsym(RTLD_NEXT, "PyEval_SaveThread");
  held += thread_nanoseconds() - taken_at;
  return release();
}

EXPORTED void PyEval_RestoreThread(void* state) {
  static const auto take = (void (*)(void*))dlsym(RTLD_NEXT, "PyEval_RestoreThread");
  take(state);
  taken_at = thread_nanoseconds();
}

EXPORTED long long gil_nanoseconds() { return held; }
