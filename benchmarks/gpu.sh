#!/usr/bin/env bash
# Run the GPU tests and benchmarks within 8 minutes: bash benchmarks/gpu.sh [FOLDER]
# JSON and plots go to FOLDER (benchmarks/results). It needs the dependencies, but no install.
# Each part has its own process and time limit, and JSON is written after each case, so a crash or
# a slow compilation loses nothing else.
set -u
cd "$(dirname "$0")/.."
out=${1:-benchmarks/results}
python=${PYTHON:-python3}
export PYTHONPATH=".:cli:benchmarks${PYTHONPATH:+:$PYTHONPATH}"
"$python" -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "There is no GPU.")' || exit 1
mkdir -p "$out"
deadline=470
status=0

part() {
    local seconds=$(($1 < deadline - SECONDS ? $1 : deadline - SECONDS))
    shift
    echo "== $*"
    ((seconds > 0)) && timeout --kill-after=5 "$seconds" "$python" "$@" || {
        echo "== failed or out of time: $*"
        status=1
    }
}

bench() {
    part "$1" -m pcgraph_cli bench "$2" --device cuda \
        --out "$out/cuda-$2.json" --plot "$out/cuda-$2.png" "${@:3}"
}

part 130 -m pytest -q -k 'cuda and not compile' tests/nn tests/models tests/training/test_on_cuda.py
bench 45 knn
bench 60 edgeconv
bench 150 model
bench 60 sweep --no-compiled-peers
bench 120 epoch
exit $status
