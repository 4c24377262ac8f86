#!/usr/bin/env bash
# Runs the daemon against MediaMTX, fed by FFmpeg: three codecs, TCP and UDP, a password, a restart.
# Needs mediamtx, ffmpeg, curl and python3 on the PATH. SIGHTD_BIN names the binary.
set -euo pipefail

sightd=${SIGHTD_BIN:-target/release/sightd}
folder=$(mktemp -d)
trap 'jobs -pr | xargs -r kill; wait; rm -rf "$folder"' EXIT

# RTP needs an even port and the odd one after it.
read -r rtsp http rtp < <(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
rtsp, http, rtp = (each.getsockname()[1] for each in held)
for each in held: each.close()
print(rtsp, http, rtp & ~1)')

cat >"$folder/mediamtx.yml" <<END
logLevel: info
rtspAddress: 127.0.0.1:$rtsp
rtpAddress: 127.0.0.1:$rtp
rtcpAddress: 127.0.0.1:$((rtp + 1))
rtspTransports: [tcp, udp]
authInternalUsers:
  - {user: any, permissions: [{action: publish}]}
  - {user: viewer, pass: "p@ss#1", permissions: [{action: read}]}
paths: {all_others: {}}
END
# Nothing but RTSP is to listen. In this form, a setting that a version lacks is no error.
export MTX_RTMP=no MTX_HLS=no MTX_WEBRTC=no MTX_SRT=no MTX_MOQ=no

declare -A encoders=(
  [h264]='libx264 -preset ultrafast -g 10 -bf 2'
  [h265]='libx265 -preset ultrafast -x265-params keyint=10:log-level=0'
  [mjpeg]='mjpeg -huffman default -force_duplicated_matrix 1 -pix_fmt yuvj420p'
)
streams=0
printf '[server]\nlisten = "127.0.0.1:%s"\nstate_dir = "state"\n[compute]\nbackend = "cpu"\n' "$http" >"$folder/sightd.toml"
for codec in "${!encoders[@]}"; do
  for transport in tcp udp; do
    streams=$((streams + 1))
    printf '[streams.%s]\nurl = "rtsp://viewer:p@ss#1@127.0.0.1:%s/%s"\ntransport = "%s"\n' \
      "$codec-$transport" "$rtsp" "$codec" "$transport" >>"$folder/sightd.toml"
  done
done

# await WHAT COMMAND...
await() {
  local start=$SECONDS
  until "${@:2}"; do
    if ((SECONDS - start > 60)); then
      tail -n 30 "$folder"/*.log
      echo "gave up waiting until $1" >&2
      exit 1
    fi
    sleep 0.2
  done
  echo "$1 after $((SECONDS - start)) s"
}

is_listening() { (: <>"/dev/tcp/127.0.0.1/$rtsp") 2>/dev/null; }

# every METRIC CONDITION: whether the value, as v, meets the condition for each stream.
every() {
  curl --silent --noproxy '*' "http://127.0.0.1:$http/metrics" |
    awk -v want="$streams" "/^$1[{]/ { v = \$2; met += ($2) } END { exit met != want }"
}

start_server() {
  (cd "$folder" && exec mediamtx mediamtx.yml) >>"$folder/mediamtx.log" 2>&1 &
  server=$!
  await "MediaMTX listens" is_listening
  for codec in "${!encoders[@]}"; do
    # shellcheck disable=SC2086
    ffmpeg -nostdin -loglevel error -re -f lavfi -i testsrc2=size=320x240:rate=10 -c:v ${encoders[$codec]} \
      -rtsp_transport tcp -f rtsp "rtsp://127.0.0.1:$rtsp/$codec" 2>>"$folder/ffmpeg.log" &
  done
}

start_server
"$sightd" run --config "$folder/sightd.toml" 2>"$folder/sightd.log" &
await "all $streams streams have 30 frames" every sightd_frames_processed_total 'v >= 30'
kill -KILL "$server"
wait "$server" 2>/dev/null || true
await "all are down" every sightd_stream_up 'v == 0'
start_server
await "all are up again" every sightd_stream_up 'v == 1'
if grep -F 'ss#1' "$folder/sightd.log"; then
  exit 1
fi
