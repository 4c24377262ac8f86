#!/usr/bin/env bash
# Sets up a Debian or Ubuntu machine, and runs the tests that need neither a GPU nor the data set.
# Arguments go to `cargo test`.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/../deploy/setup.sh"

set_up "${TEST_PACKAGES[@]}"
cd "$PROJECT"
# Most tests wait for video that plays at its own rate, so more of them fit than there are cores.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 4))}
cargo test --locked --no-fail-fast "$@"
