#!/usr/bin/env bash
# Check, test and time pcgraph on a GPU: bash benchmarks/gpu.sh [FOLDER]
# The tables go to FOLDER (benchmarks/results). It needs the dependencies and pytest, but no install.
# Each part has its own process, and JSON is written after each case, so a crash loses nothing else.
# DEVICE=cpu rehearses it all at tiny sizes.
set -u
cd "$(dirname "$0")/.."
out=${1:-benchmarks/results} python=${PYTHON:-python3} device=${DEVICE:-cuda}
export PYTHONPATH="$PWD:$PWD/cli:$PWD/benchmarks${PYTHONPATH:+:$PYTHONPATH}"
sizes=() tests=(tests/nn tests/models -k "cuda and not compile")
if [ "$device" = cpu ]; then
    sizes=(--clouds 2 --points 48 --k 4 --no-compiled-peers) tests=(tests/nn/test_shared_mlp.py)
fi
mkdir -p "$out"
status=0

part() {
    echo "== $* (after $SECONDS s)" >&2
    # Only a part that hangs comes near this limit.
    timeout --signal=INT --kill-after=5 1200 "$python" "$@" || {
        echo "== FAILED: $*" >&2
        status=1
    }
}

bench() {
    part -m pcgraph_cli bench "$1" --device "$device" --out "$out/$device-$1.json" "${sizes[@]}" "${@:2}"
    [ -s "$out/$device-$1.json" ] || status=1
}

part -m pcgraph_cli check --device "$device" --json > "$out/$device-check.json"
bench knn
bench edgeconv
bench model
bench epoch
bench sweep --no-compiled-peers
part -m pytest -q tests/training/test_on_cuda.py "${tests[@]}"
part -m pytest -q tests/training/test_on_cuda.py -k compile
exit $status
