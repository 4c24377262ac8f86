#!/usr/bin/env bash
# Usage: tests/package/image.sh IMAGE
#
# Runs an image that was built with CUDA=none: its own user, command and health check, on a video file.
# It needs root, buildah, ffmpeg, curl and jq, and no container engine. It runs in a private network.
set -euo pipefail
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

image=${1:?usage: $0 IMAGE}
if [[ -z ${IN_PRIVATE_NETWORK:-} ]]; then
  IN_PRIVATE_NETWORK=1 exec unshare --net "$0" "$@"
fi
ip link set lo up

scratch=$(mktemp -d)
container=$(buildah from --pull=never "$image")
trap 'stop || true; buildah rm "$container" >/dev/null; rm -rf "$scratch"' EXIT
mkdir "$scratch"/{conf.d,secrets}
install -d -o 9750 -g 9750 "$scratch"/{state,cache}
write_clip "$scratch/conf.d/clip.mp4"
stream_config gate clip.mp4 >"$scratch/conf.d/gate.toml"
echo aster >"$scratch/secrets/webhook"
cat >"$scratch/conf.d/sink.toml" <<'END'
[sinks.hook]
kind = "webhook"
url = "http://127.0.0.1:9/"
password_file = "/run/secrets/webhook"
secret_env = "SIGHTD_TOKEN"
END

settings=$(buildah inspect --type image "$image" | jq .Docker.config)
mapfile -t command < <(jq --raw-output '.Entrypoint[], .Cmd[]' <<<"$settings")
health_check=$(jq --exit-status --raw-output '.Healthcheck.Test[1]' <<<"$settings") ||
  fail "the image has no health check; build it with --format docker"

inside() {
  buildah run --isolation chroot --env SIGHTD_TOKEN=crocus \
    --volume "$scratch/conf.d:/etc/sightd/conf.d:ro" --volume "$scratch/secrets:/run/secrets:ro" \
    --volume "$scratch/state:/var/lib/sightd" --volume "$scratch/cache:/var/cache/sightd" \
    "$container" -- "$@" </dev/null
}
is_healthy() { inside sh -c "$health_check"; }
api() { curl --fail --silent --header "Authorization: Bearer ${2:-crocus}" "http://127.0.0.1:9750$1"; }
first_crossing() { api '/api/v1/events?types=line_crossed' | jq --exit-status --raw-output '.events[0].id'; }

start() {
  # shellcheck disable=SC2016
  inside sh -c 'echo $$ >pid && exec "$@"' sh "${command[@]}" 2>>"$scratch/log" &
  daemon=$!
  (wait_until "the health check" is_healthy) || fail "$(<"$scratch/log")"
  wait_until "readiness" api /readyz
}

stop() {
  [[ -e $scratch/state/pid ]] || return 0
  kill "$(<"$scratch/state/pid")"
  rm "$scratch/state/pid"
  wait "$daemon"
}

[[ $(inside id -u) != 0 ]] || fail "the image runs as root"
inside sightd check --config /etc/sightd/sightd.toml
if is_healthy &>/dev/null; then fail "the health check passes with no daemon"; fi
start
if api /api/v1/streams wrong; then fail "the API takes a wrong token"; fi
wait_until "a crossing" first_crossing
snapshot=/api/v1/events/$(first_crossing)/snapshot.jpg
wait_until "its snapshot" api "$snapshot"
[[ $(curl --silent http://127.0.0.1:9751/metrics) == *'sightd_stream_up{'* ]] || fail "Prometheus's port has no metrics"
stop
start
api "$snapshot" >/dev/null || fail "the event did not outlive a restart"
stop
echo "The image passed."
