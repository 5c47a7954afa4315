#!/usr/bin/env bash
# Everything that needs an NVIDIA GPU, in under 8 minutes. Each part has its own time limit and log.
#
#   scripts/gpu_check.sh [FOLDER [HITS.root...]]
#
# Results go to FOLDER (default: build/gpu_check). Without files it simulates pp and central Pb-Pb frames.
# Variables: PYTHON, CONFIG (its2), SIZE (hits in a timed run, 8000000), ONLY (parts to run, such as "bytes bench").
# Exit code: 0 if no part failed, 1 if one failed or ran out of time, 2 if there is no GPU.
# shellcheck disable=SC2317,SC2329  # the parts are called by name
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
export root python=${PYTHON:-python} config=${CONFIG:-its2} size=${SIZE:-8000000}
export folder=${1:-$root/build/gpu_check}
files=("${@:2}")

# Seconds: for each part, the most important first, and for all together.
parts=(card:90 inputs:60 bytes:100 tests:100 bench:60 speed:60 memcheck:40 racecheck:40 initcheck:40 synccheck:40
  techniques:90 profile:50)
deadline=465
export NOT_INSTALLED=77

tracker() { "$python" -m tracker "$@"; }

# Also compiles the kernels into the cache, for the parts that follow.
card() {
  nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv 2>/dev/null
  "$python" - <<'END'
import sys
from tracker.runtime._cuda import CudaDevice, NoGpuError

try:
    print(CudaDevice().description)
except NoGpuError as error:
    sys.exit(str(error))
END
}

# A few frames are simulated, and then repeated: simulating millions of hits would take a minute.
inputs() {
  tracker simulate -o "$scratch/small.root" --config "$config" --frames 20 --multiplicity 100 --pileup 1 || return
  [[ $1 == "$scratch/pp.root" ]] || return 0
  tracker simulate -o "$2" --config "$config" --frames 4 --multiplicity 9500 || return
  tracker simulate -o "$scratch/few.root" --config "$config" --frames 1000 --multiplicity 30 --pileup 1.5 || return
  PYTHONPATH=$root/benchmarks${PYTHONPATH:+:$PYTHONPATH} "$python" -c \
    'import sys, file_to_file; file_to_file.write_copies(*sys.argv[1:3], int(sys.argv[3]))' \
    "$scratch/few.root" "$1" $((size / 400000 + 1))
}

# Unless CONFIG is set, a file named generic_* is one of that detector.
config_for() { [[ -z ${CONFIG:-} && ${1##*/} == generic_* ]] && echo generic || echo "$config"; }

bytes() {
  local file options status=0
  for file; do
    local same=("$file" --overwrite --config "$(config_for "$file")")
    tracker run "${same[@]}" -o "$scratch/cpu.root" --backend cpu --schedule serial || return
    for options in --schedule=overlap --schedule=serial --graph; do
      echo "== $file $options"
      tracker run "${same[@]}" -o "$scratch/cuda.root" --backend cuda "$options" &&
        tracker validate "$scratch/cuda.root" "$scratch/cpu.root" || status=1
    done
  done
  return "$status"
}

tests() { cd "$root" && "$python" -m pytest -m gpu -q -p no:cacheprovider; }

bench() {
  local options=("$1" --config "$config" --backend cuda --overwrite)
  tracker bench "${options[@]}" --json "$folder/bench.json" --plot "$folder/bench.png" &&
    tracker bench "${options[@]}" --json "$folder/bench_graph.json" --graph &&
    tracker bench "${options[@]}" --plot "$folder/bench_slow_bus.png" --copy-rate 5GB --repeats 2
}

techniques() {
  "$python" "$root/benchmarks/techniques.py" "$1" --config "$config" --backend cuda --size "$size" --repeats 5 \
    --architecture ""
}

speed() {
  local file
  for file; do
    "$python" "$root/benchmarks/speed.py" "$file" --config "$(config_for "$file")" --repeats 3 --max-hits 500000 \
      --gpu-size "$size" || return
  done
}

sanitize() {
  command -v compute-sanitizer || return "$NOT_INSTALLED"
  compute-sanitizer --tool "$1" --error-exitcode 1 "$python" -m tracker run "$scratch/small.root" \
    -o "$scratch/checked.root" --overwrite --config "$config" --backend cuda
}
memcheck() { sanitize memcheck; }
racecheck() { sanitize racecheck; }
initcheck() { sanitize initcheck; }
synccheck() { sanitize synccheck; }

# The first launch of each heavy kernel. Without --clock-control none, ncu would change the card's clocks.
profile() {
  command -v ncu || return "$NOT_INSTALLED"
  local heavy='^(Find|Fit|Follow|Grow|Score)'
  ncu --clock-control none --set detailed --kernel-id "::regex:$heavy.*:1" --page details \
    --force-overwrite --export "$folder/profile" "$python" -m tracker run "$1" \
    -o "$scratch/profiled.root" --overwrite --config "$config" --backend cuda --schedule serial
}

export -f tracker sanitize config_for "${parts[@]%:*}"
mkdir -p "$folder" && folder=$(cd "$folder" && pwd) && scratch=$(mktemp -d) || exit 2
export scratch
trap 'rm -rf "$scratch"' EXIT
# `timeout` puts a part in a process group of its own, which Ctrl-C does not reach.
trap 'kill "${running:-}" 2>/dev/null; exit 130' INT TERM
((${#files[@]})) || files=("$scratch/pp.root" "$scratch/central.root")

failed=0
printf '| part | result | seconds |\n| --- | --- | --: |\n' >"$folder/summary.md"
for entry in "${parts[@]}"; do
  part=${entry%:*} began=$SECONDS
  [[ " card inputs ${ONLY:-$part} " == *" $part "* ]] || continue
  left=$((deadline > SECONDS ? deadline - SECONDS : 1)) limit=${entry#*:}
  timeout --kill-after 0.3 $((limit < left ? limit : left)) bash -c '"$@"' bash "$part" "${files[@]}" >"$folder/$part.log" 2>&1 &
  wait $((running = $!))
  case $? in
    0) result=passed ;;
    "$NOT_INSTALLED") result="skipped: its tool is not installed" ;;
    124 | 137) result="RAN OUT OF TIME" failed=1 ;;
    *) result=FAILED failed=1 ;;
  esac
  echo "| $part | $result | $((SECONDS - began)) |" >>"$folder/summary.md"
  echo "$part: $result"
  if [[ $part == card && $result != passed ]]; then
    echo "No GPU can be used, so nothing was checked or measured: $(tail -n 1 "$folder/card.log")" >&2
    exit 2
  fi
  [[ $result == passed ]] || tail -n 8 "$folder/$part.log"
done

echo && cat "$folder/summary.md" && echo && echo "Logs and tables are in $folder."
exit $failed
