#!/bin/sh
# Builds the CPU kernels with AddressSanitizer and UndefinedBehaviorSanitizer, then with ThreadSanitizer, and runs
# the stress tests under each. Needs Linux, g++, CMake, and a Python with the package and its extra `test`.
# It takes the widest build that the CPU can run, or the one that TRACKER_KERNELS names.
#
#   scripts/sanitize.sh [address] [thread]
set -eu
cd "$(dirname "$0")/.."
export CXX="${CXX:-g++}" TRACKER_STRESS_RUNS="${TRACKER_STRESS_RUNS:-30}"
# The interpreter itself, so that no shell wrapper starts under the sanitizer.
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
variant=${TRACKER_KERNELS:-$("$python" -c 'from tracker.runtime._library import runnable_builds as b; print(b()[-1])')}
builds=$(mktemp -d)
trap 'rm -rf "$builds"' EXIT

[ $# -gt 0 ] || set -- address thread
for kind; do
  case $kind in
    address) sanitizers=address,undefined,float-cast-overflow runtime=libasan.so ;;
    thread) sanitizers=thread runtime=libtsan.so ;;
    *) echo "usage: scripts/sanitize.sh [address] [thread]" >&2; exit 2 ;;
  esac
  echo "== $sanitizers"
  cmake -S . -B "$builds/$kind" -DTRACKER_SANITIZE="$sanitizers" >/dev/null
  cmake --build "$builds/$kind" --target "kernels_$variant" >/dev/null
  # Python is not instrumented, so the runtime must be loaded before it, and libstdc++ too for exceptions.
  # pytest captures only Python's output, since a report ends the process before a captured one is shown.
  env LD_PRELOAD="$("$CXX" -print-file-name=$runtime) $("$CXX" -print-file-name=libstdc++.so)" \
    TRACKER_SANITIZE="$sanitizers" TRACKER_KERNELS="$builds/$kind/kernels_$variant.so" OPENBLAS_NUM_THREADS=1 \
    ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 TSAN_OPTIONS=halt_on_error=1 \
    "$python" -m pytest -q -x --capture=sys -p no:cacheprovider -k "not every_width" \
    tests/runtime/test_one_answer_under_stress.py tests/runtime/test_closing_mid_run.py
done
echo "the sanitizers found nothing"
