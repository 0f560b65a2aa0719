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
    ((seconds > 0)) && timeout --signal=INT --kill-after=5 "$seconds" "$python" "$@" || {
        echo "== failed or out of time: $*"
        status=1
    }
}

bench() {
    part "$1" -m pcgraph_cli bench "$2" --device cuda \
        --out "$out/cuda-$2.json" --plot "$out/cuda-$2.png" "${@:3}"
}

part 70 -m pytest -q tests/training/test_on_cuda.py -k 'not compile'
part 80 -m pytest -q tests/nn tests/models -k 'cuda and not compile'
bench 40 knn
bench 50 edgeconv
bench 130 model
bench 70 epoch
bench 30 sweep --no-compiled-peers
part 120 -m pytest -q tests/training/test_on_cuda.py -k compile # in whatever time is left
exit $status
