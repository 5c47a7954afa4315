#!/bin/sh
# Runs a command on the sources of this checkout, with one lightly optimised build of the kernels. The build is kept
# in build/quick and is made again only after the C++ has changed. It gives the same bits as the installed builds, but
# is slower, so do not time it. Needs CMake, and a Python with the package's dependencies.
#
#   scripts/quick.sh pytest tests/test_reference_output.py
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/quick

[ -f "$build/CMakeCache.txt" ] || cmake -S "$root" -B "$build" -DTRACKER_OPTIMIZE=-O1 >/dev/null
cmake --build "$build" --target kernels_portable --parallel 2 >"$build/log" 2>&1 || { cat "$build/log" >&2; exit 1; }
export TRACKER_KERNELS="$build/kernels_portable.so" PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}"
exec "$@"
