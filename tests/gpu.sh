#!/usr/bin/env bash
# Everything that needs a real GPU, in one run: tests, compute-sanitizer, benchmarks and peers.
#
#   tests/gpu.sh FOLDER [PART ...]      PART is tests, sanitizer, ops, streams, search, idle, peers,
#                                       shares, limits or soak; all but the last three by default
#
# The GPU host needs FFmpeg, but no Rust. FOLDER holds:
#   sightd, parity, cameras, cli, daemon   the program, and the test programs of `cargo test --no-run`
#   h264.mp4, h265.mp4, model.onnx         the clips and the network of docs/benchmarks.md
#   active.mp4, quiet.mp4, small.mp4       more of its clips
#   cbr/active.mp4, cbr/quiet.mp4          the first two of those at a constant bit rate, for `shares`
#   rt-detr/                               its export of RT-DETR, for `limits`
#   cascade.xml                            OpenCV's haarcascade_frontalface_alt.xml
#   pets/vtest.avi                         from the data set
# The Hub's cache must hold siglip2-base and rf-detr-nano, or the host must reach the Hub.
set -uo pipefail
folder=$(realpath "${1:?usage: tests/gpu.sh FOLDER [PART ...]}")
shift
cd "$(dirname "$0")/.." || exit
export SIGHTD_BIN=$folder/sightd SIGHTD_TEST_DATA=$folder

failed=()
step() {
  printf '\n== %s\n' "${*//$folder\//}"
  "$@" || failed+=("$*")
}

tests() {
  # One at a time: a test that reads the GPU's memory needs the GPU to itself.
  step "$folder/parity" --ignored --quiet --test-threads 1 --skip every_architecture --skip simulated \
    cuda real_hardware
  step "$folder/cameras" --ignored --quiet --skip simulated cuda
  step "$folder/cli" --ignored --quiet --nocapture --skip libraries:: --skip simulated cuda real_hardware
  step "$folder/daemon" --ignored --quiet --skip simulated cuda
}

sanitizer() {
  for tool in memcheck racecheck synccheck initcheck; do
    # NVIDIA's flow library makes driver calls that fail, and goes on. sightd checks each of its own.
    step compute-sanitizer --tool "$tool" --report-api-errors no --error-exitcode 1 --print-limit 10 \
      "$folder/parity" --ignored --quiet --test-threads 1 --skip kernels:: --skip real_hardware --skip simulated cuda
  done
}

ops() {
  step "$SIGHTD_BIN" bench ops "$folder/h264.mp4" --cascade "$folder/cascade.xml" --embedding-model siglip2-base
}

bench=("$SIGHTD_BIN" bench streams --model "$folder/model.onnx" --seconds 60)

streams() {
  step "${bench[@]}" "$folder/h264.mp4" --streams 178 --max-latency 100
  step "${bench[@]}" "$folder/h265.mp4" --streams 250
  step "${bench[@]}" "$folder/small.mp4" --streams 600 --fps 2 --max-latency 2500 --no-baseline
}

search() {
  step "${bench[@]}" "$folder/h264.mp4" --streams 178 --max-latency 100 --no-baseline --search
}

idle() {
  step "${bench[@]}" "$folder/active.mp4" --quiet "$folder/quiet.mp4" --streams 1000
}

shares() {
  step "${bench[@]}" "$folder/active.mp4" --quiet "$folder/quiet.mp4" --active 25 --streams 520
  step "${bench[@]}" "$folder/active.mp4" --quiet "$folder/quiet.mp4" --active 50 --streams 260
  # At a constant bit rate the short visits are missed, so the crossings are not compared.
  step "${bench[@]}" "$folder/cbr/active.mp4" --quiet "$folder/cbr/quiet.mp4" --streams 700 --no-baseline
  step "$SIGHTD_BIN" bench streams --model rf-detr-nano --seconds 60 \
    "$folder/active.mp4" --quiet "$folder/quiet.mp4" --streams 1000
}

limits() {
  step "$SIGHTD_BIN" bench streams --model "$folder/rt-detr" --regions off --seconds 60 \
    "$folder/h264.mp4" --streams 180 --no-baseline
  step overloaded "$folder/h264.mp4" 356 178
  step overloaded "$folder/h265.mp4" 280 280
}

# overloaded CLIP CAMERAS FULL: the command's own verdict may fail, but sightd must analyse 90% of the frames of FULL cameras.
overloaded() {
  { "${bench[@]}" "$1" --streams "$2" --no-baseline --json || true; } | python3 -c '
import json, sys
rate = json.load(sys.stdin)["analysing"]["frames_processed_per_second"]
print(f"{rate:.0f} frames per second")
sys.exit(rate < 0.9 * 30 * int(sys.argv[1]))' "$3"
}

peers() {
  step python3 tests/peers/speed.py "$SIGHTD_BIN" "$folder/h264.mp4" \
    --cascade "$folder/cascade.xml" --model "$folder/model.onnx"
}

soak() {
  step env SIGHTD_SOAK_LONG=1 "$folder/daemon" --ignored --nocapture churn_leaves_nothing_behind_on_cuda
}

step nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
(($#)) || set -- tests sanitizer ops streams search idle peers
for part in "$@"; do
  case $part in
  tests) tests ;;
  sanitizer) sanitizer ;;
  ops) ops ;;
  streams) streams ;;
  search) search ;;
  idle) idle ;;
  peers) peers ;;
  shares) shares ;;
  limits) limits ;;
  soak) soak ;;
  *) failed+=("there is no part named $part") ;;
  esac
done
((${#failed[@]} == 0)) || {
  printf 'failed: %s\n' "${failed[@]}"
  exit 1
}
