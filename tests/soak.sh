#!/usr/bin/env bash
# The long form of the soak tests, whose short form runs with all the others. It takes about ten
# minutes, and prints the figures of docs/benchmarks.md. Run tests/run.sh once first, for the set-up.
#
#   tests/soak.sh                      on the CPU back end
#   tests/soak.sh --include-ignored    on the CUDA back end too
set -euo pipefail
cd "$(dirname "$0")/.."
SIGHTD_SOAK_LONG=1 exec cargo test --test daemon soak:: -- --nocapture --test-threads 1 "$@"
