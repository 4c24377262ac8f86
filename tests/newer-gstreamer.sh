#!/usr/bin/env bash
# newer-gstreamer.sh VERSION COMMAND...: runs a command, such as `cargo test --test cameras`, with
# conda-forge's GStreamer 1.24 or 1.28 in place of the system's. Nothing is built again.
# It needs micromamba, and the packages that tests/run.sh installs.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/../deploy/setup.sh"

version=${1:-}
case $version in
1.24) release=1.24.6 good=1.24.5 ;;
1.28) release=1.28.1 good=1.28.1 ;;
*) fail "usage: $0 1.24|1.28 COMMAND..." ;;
esac
shift

prefix=$CACHE/gstreamer-$release
if [[ ! -e $prefix/complete ]]; then
  conda=(--quiet --yes --prefix "$prefix" --channel conda-forge)
  micromamba create "${conda[@]}" {gstreamer,gst-plugins-base,gst-plugins-bad}="$release" libjpeg-turbo
  # Its other dependencies are for audio and VPX, and conflict with those of the packages above.
  micromamba install "${conda[@]}" --no-deps gst-plugins-good="$good"
  rm --force "$prefix/lib/gstreamer-1.0/libgstvpx.so"
  # conda-forge has no x264 or SRTP plugin. The system's FFmpeg is the one that the tests compare with.
  system=$(pkg-config --variable pluginsdir gstreamer-1.0)
  ln --symbolic --force "$system"/libgst{libav,x264,srtp}.so "$prefix/lib/gstreamer-1.0"
  # The library path gets GStreamer and what it loads, so that other programs keep the rest of their own.
  mkdir -p "$prefix/libraries"
  libraries=("$prefix"/lib/libgst{reamer,base,app,audio,video,pbutils,net,rtp,rtsp,sdp}-1.0.so.0)
  { printf '%s\n' "${libraries[@]}" && ldd "${libraries[@]}" | awk -v prefix="$prefix" 'index($3, prefix) == 1 { print $3 }'; } |
    xargs --replace ln --symbolic --force {} "$prefix/libraries"
  touch "$prefix/complete"
fi

export LD_LIBRARY_PATH=$prefix/libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export GST_PLUGIN_SYSTEM_PATH=$prefix/lib/gstreamer-1.0 GST_REGISTRY=$prefix/registry.bin
export GST_PLUGIN_SCANNER=$prefix/libexec/gstreamer-1.0/gst-plugin-scanner
# TLS comes from the system's glib-networking.
GIO_MODULE_DIR=$(pkg-config --variable giomoduledir gio-2.0)
export GIO_MODULE_DIR
export SIGHTD_EXPECTED_GSTREAMER=$version
exec "$@"
