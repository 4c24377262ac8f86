#!/usr/bin/env bash
# Sets up a Debian or Ubuntu machine, builds sightd, and runs it on real footage.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/setup.sh"

usage() {
  cat <<END
Usage: deploy/demo.sh [--model MODEL] [--seconds N] [--port N]

Tracks people and cars on a campus and faces in a film, and shows them on a dashboard.

  --model MODEL  instead of the default: a name from \`sightd models\`, a file, a folder or hf://owner/name
  --seconds N    stop after this long, and not at Ctrl-C
  --port N       for the HTTP server; the default is 9750, and 0 picks a free one

SIGHTD_BIN names a sightd to run instead of building one.
END
}

model='' seconds=infinity port=9750
while (($#)); do
  case $1 in
    --model) model=${2:?--model needs a value} ;;
    --seconds) seconds=${2:?--seconds needs a value} ;;
    --port) port=${2:?--port needs a value} ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
  shift 2
done
[[ $seconds =~ ^([0-9]+|infinity)$ && $port =~ ^[0-9]+$ ]] || fail "--seconds and --port take whole numbers"
[[ ! -e $model ]] || model=$(realpath "$model")

# A JSON string is also a TOML string.
quoted() { jq --null-input --arg text "$1" '$text'; }

# Prints the keys of the campus's detector: the first of these models that can be had, or else motion.
choose_detector() {
  if [[ -n $model ]]; then
    [[ -e $model ]] || "$sightd" models fetch "$model" >/dev/null || exit
    printf 'kind = "onnx"\nmodel = %s\nfps = 2\n' "$(quoted "$model")"
    return
  fi
  local name
  for name in rf-detr-nano detr; do
    if "$sightd" models fetch "$name" >/dev/null; then
      echo "Finding people and cars with the model $name." >&2
      printf 'kind = "onnx"\nmodel = "%s"\nlabels = ["person", "car"]\nfps = 2\n' "$name"
      # At its own size, a CPU takes over a second for each image.
      [[ $name != detr ]] || echo 'input_size = [640, 480]'
      return
    fi
    echo "The model $name cannot be downloaded." >&2
  done
  echo "Tracking motion instead, so objects have no labels." >&2
  echo 'kind = "motion"'
}

config() {
  local detector backend=cpu
  detector=$(choose_detector) || exit
  # The GPU needs NVRTC, which is a download of gigabytes that the demo does not make by itself.
  ! compgen -G '/opt/sightd/lib/libnvrtc.so.*' >/dev/null || backend=auto
  cat <<END
[server]
listen = "127.0.0.1:$port"
state_dir = "state"
admin_token_file = "admin.token"

[storage]
events_megabytes = 100
evidence_megabytes = 500

[compute]
backend = "$backend"
# A busy CPU can take longer for one run of a network than the default allows.
deadline_seconds = 60

[detectors.objects]
$detector

[detectors.faces]
kind = "cascade"
model = "/usr/share/opencv4/haarcascades/haarcascade_frontalface_alt.xml"
label = "face"
scale_factor = 1.2
min_size = 80
fps = 2

[streams.campus]
url = $(quoted "$CACHE/footage/vtest.avi")
detectors = ["objects"]

[streams.campus.lines.middle]
points = [[0.5, 0.0], [0.5, 1.0]]
snapshot = true

[streams.campus.zones.lawn]
points = [[0.0, 0.65], [0.55, 0.65], [0.55, 1.0], [0.0, 1.0]]
snapshot = true

[streams.film]
url = $(quoted "$CACHE/footage/Megamind.avi")
detectors = ["faces"]
# Each cut of a film would look like a camera being moved.
health = []

[sinks.log]
kind = "jsonl"
path = "detections.jsonl"
max_fps = 1
END
}

# Prints one line per event.
print_events() {
  jq --unbuffered --raw-output '
    def who: "\(.label) \(.track)";
    . as $message
    | {
        stream_up: "is up",
        stream_down: "is down",
        track_started: "\(who) appeared",
        line_crossed: "\(who) crossed the line \(.line), going \(.direction)",
        zone_entered: "\(who) entered the zone \(.zone)",
        zone_left: "\(who) left the zone \(.zone)"
      }[.type]
    | select(.)
    | "\($message.time[11:19])  \($message.stream): \(.)"'
}

set_up jq
fetch_footage
sightd=${SIGHTD_BIN:-$(built --release)}
# Chosen here and not by sightd, so that the addresses below can name it.
((10#$port)) || port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')

folder=$CACHE/demo
mkdir -p "$folder"
# It is kept, so that a browser stays signed in when the demo is restarted.
[[ -s $folder/admin.token ]] || (umask 077 && python3 -c 'import secrets; print(secrets.token_hex(32))' >"$folder/admin.token")
# A copy of what the demo last wrote shows whether the config has been edited since.
written=$folder/.written.toml
if [[ -e $folder/sightd.toml && -e $written ]] && ! cmp --silent "$folder/sightd.toml" "$written"; then
  echo "Keeping your edits to $folder/sightd.toml, with its model and its port. Delete it to start afresh."
  grep --quiet admin_token "$folder/sightd.toml" ||
    echo 'To edit cameras and rules in the dashboard, add admin_token_file = "admin.token" to its [server].'
  port=$(sed -n 's/^ *listen *= *.*:\([0-9]\+\)["'\''].*/\1/p' "$folder/sightd.toml")
  port=${port:-9750}
else
  text=$(config)
  [[ -e $written || ! -e $folder/sightd.toml ]] || mv --verbose --backup=numbered "$folder"/sightd.toml{,.old}
  tee "$written" <<<"$text" >"$folder/sightd.toml"
fi
: >"$folder/detections.jsonl"
cat <<END

  Open the dashboard:  http://127.0.0.1:$port/#token=$(<"$folder/admin.token")

  That address signs you in. The cameras and rules that you add, and their counts, are kept for the next run.

  Streams   curl http://127.0.0.1:$port/api/v1/streams
  Messages  curl -N http://127.0.0.1:$port/api/v1/messages
  Metrics   curl http://127.0.0.1:$port/metrics
  Config    $folder/sightd.toml
  Reload    $sightd reload --config $folder/sightd.toml
  Log       $folder/detections.jsonl
  A video   $sightd analyze $CACHE/footage/vtest.avi --config $folder/sightd.toml --stream campus --annotate tracks.mp4 --out tracks.jsonl
  On a GPU  sudo $PROJECT/deploy/sightd-install-libraries, then this demo again

Ctrl-C stops it.

END

timeout --foreground --preserve-status "$seconds" "$sightd" run --config "$folder/sightd.toml" &
daemon=$!
tail --pid "$daemon" --lines +1 --follow --sleep-interval 0.2 "$folder/detections.jsonl" | print_events &
trap 'kill "$daemon" 2>/dev/null; wait; exit' INT TERM
wait "$daemon"
wait
