# shellcheck shell=bash
# What the tests of the package and of the image share.

# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/setup.sh"

# wait_until WHAT COMMAND...
wait_until() {
  local deadline=$((SECONDS + 180))
  until "${@:2}" &>/dev/null; do
    ((SECONDS < deadline)) || fail "timed out waiting for $1"
    sleep 1
  done
}

# write_clip FILE: a square that crosses the picture from left to right.
write_clip() {
  ffmpeg -nostdin -loglevel error -f lavfi -i color=gray:160x120:r=10:d=5 -f lavfi -i color=white:24x24:r=10 \
    -filter_complex 'overlay=x=(t-1)*50-24:y=48:shortest=1' -c:v libx264 -g 10 -pix_fmt yuv420p "$1"
  chmod 644 "$1"
}

# stream_config NAME FILE: a stream with a line that the square crosses.
stream_config() {
  printf '[streams.%s]\nurl = "%s"\nlines.door = {points = [[0.5, 0.0], [0.5, 1.0]], snapshot = true}\n' "$1" "$2"
}
