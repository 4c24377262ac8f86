#!/usr/bin/env bash
# Runs the demo with the model `detr`, with no model, and with a config that has been edited.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/../deploy/setup.sh"

export SIGHTD_BIN=${SIGHTD_BIN:-$(built --release)}
fetch_footage
scratch=$(mktemp -d)
demo=''
trap '[[ -z $demo ]] || kill "$demo"; wait; rm -rf "$scratch"' EXIT

# From here on the cache holds `detr` alone, and the Hub is not asked.
weights=$("$SIGHTD_BIN" models fetch detr)
mkdir "$scratch/hub" "$scratch/sightd"
ln -s "${weights%/snapshots/*}" "$scratch/hub/"
ln -s "$CACHE/footage" "$scratch/sightd/"
export XDG_CACHE_HOME=$scratch HF_HUB_CACHE=$scratch/hub HF_HUB_OFFLINE=1
config=$scratch/sightd/demo/sightd.toml

# shows PATTERN...: runs the demo until it has printed them all.
shows() {
  : >"$scratch/log"
  "$PROJECT/deploy/demo.sh" --port 0 --seconds 180 &>"$scratch/log" &
  demo=$!
  local pattern
  for pattern in "$@"; do
    until grep --quiet "$pattern" "$scratch/log"; do
      kill -0 "$demo" 2>/dev/null || { demo='' && fail "the demo never printed '$pattern': $(<"$scratch/log")"; }
      sleep 0.2
    done
  done
  kill "$demo"
  wait "$demo" || true
  demo=''
}

shows 'rf-detr-nano cannot be downloaded' 'campus: person .* appeared' 'campus: car .* appeared'

HF_HUB_CACHE=$scratch/empty
shows 'Tracking motion instead' 'campus: motion .* appeared'

sed -i 's/streams\.film/streams.edited/' "$config"
shows 'Keeping your edits' 'edited: is up'
echo "The demo passed."
