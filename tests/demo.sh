#!/usr/bin/env bash
# Runs the demo with the model `detr`, with no model, after a rule was drawn, and with a config that has
# been edited.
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

# start PATTERN...: starts the demo, and waits until it has printed them all.
start() {
  : >"$scratch/log"
  "$PROJECT/deploy/demo.sh" --port 0 --seconds 180 &>"$scratch/log" &
  demo=$!
  shows "$@"
}

shows() {
  local pattern
  for pattern in "$@"; do
    until grep --quiet "$pattern" "$scratch/log"; do
      kill -0 "$demo" 2>/dev/null || { demo='' && fail "the demo never printed '$pattern': $(<"$scratch/log")"; }
      sleep 0.2
    done
  done
}

stop() {
  kill "$demo"
  wait "$demo" || true
  demo=''
}

# api PATH CURL_OPTION...: a request with the token of the link that the demo printed.
api() {
  local link
  link=$(grep --only-matching 'http://.*#token=.*' "$scratch/log")
  curl --fail-with-body --silent --show-error --noproxy '*' --header "Authorization: Bearer ${link#*#token=}" \
    "${@:2}" "${link%#*}api/v1/$1"
}

crossings() { api 'counts?rule=drawn' | jq '[.counts[] | .in + .out] | add // 0'; }

start 'rf-detr-nano cannot be downloaded' 'campus: person .* appeared' 'campus: car .* appeared'
stop

HF_HUB_CACHE=$scratch/empty
start 'Tracking motion instead' 'campus: motion .* appeared'
api streams/campus --request PUT --header "If-Match: $(api streams/campus | jq --raw-output .info.etag)" \
  --header 'Content-Type: application/json' --data '{"lines": {"drawn": {"points": [[0.6, 0], [0.6, 1]]}}}' >/dev/null
shows 'crossed the line drawn'
counted=0
until ((counted > 0)); do
  sleep 0.2
  counted=$(crossings)
done
stop

start 'campus: is up'
(($(crossings) >= counted)) || fail "the restart lost counts"
shows 'crossed the line drawn'
stop

sed -i 's/streams\.film/streams.edited/' "$config"
start 'Keeping your edits' 'edited: is up'
stop
echo "The demo passed."
