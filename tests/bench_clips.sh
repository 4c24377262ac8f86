#!/usr/bin/env bash
# Makes the two clips of `sightd bench streams active.mp4 --quiet quiet.mp4` from a video of a fixed camera.
#
#   tests/bench_clips.sh VIDEO FOLDER VISIT_FRAME [vbr|cbr]
#
# Both are 1080p30 H.264 with sensor noise and a keyframe every 2 s.
#   active.mp4   30 s of VIDEO, which begins in the middle of a GOP
#   quiet.mp4    270 s of the empty scene, with one visit of 1.2 s that no keyframe shows. The visit is the
#                middle quarter of VIDEO from VISIT_FRAME on, where something should cross the middle.
set -euo pipefail
usage="usage: tests/bench_clips.sh VIDEO FOLDER VISIT_FRAME [vbr|cbr]"
video=${1:?$usage} folder=${2:?$usage} visit=${3:?$usage}
# FFmpeg's noise has a standard deviation of 0.58 grey levels for each step of its strength.
case ${4:-vbr} in
vbr) noise=3 rate=(-crf 20 -maxrate 8M -bufsize 8M) ;;
cbr) noise=8 rate=(-b:v 4M -minrate 4M -maxrate 4M -bufsize 4M -nal-hrd cbr) ;;
*) echo "$usage" >&2 && exit 2 ;;
esac
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
mkdir -p "$folder"
ffmpeg=(ffmpeg -v error -nostdin -y)

# The median over time of frames that are far apart is the scene without its people.
"${ffmpeg[@]}" -i "$video" -vf 'select=not(mod(n\,20)),tmedian=radius=15' -frames:v 1 "$scratch/scene.y4m"

# encode FRAMES FILTERS OUTPUT. The filters lay the video, [1], over the empty scene, [scene].
encode() {
  "${ffmpeg[@]}" -r 30 -i "$scratch/scene.y4m" -r 30 -stream_loop -1 -i "$video" -frames:v "$1" \
    -filter_complex "[0]loop=-1:1,setpts=N/30/TB[scene];$2,scale=1920:1080:flags=bilinear,setsar=1,noise=c0s=$noise:c0f=t" \
    -c:v libx264 -preset veryfast "${rate[@]}" -g 60 -keyint_min 60 -sc_threshold 0 -bf 0 -f "${3##*.}" "$3"
}
encode 900 "[scene][1]overlay=enable='gte(n,25)'" "$folder/active.mp4"
encode 240 "[1]trim=start_frame=$visit:end_frame=$((visit + 36)),setpts=(N+132)/30/TB,crop=iw/4:ih[visit];
  [scene][visit]overlay=x=3*W/8:eof_action=pass" "$scratch/quiet.h264"

# The first GOP lets the rate control settle. The third has the visit, and the other two fill the rest.
"${ffmpeg[@]}" -r 30 -i "$scratch/quiet.h264" -c copy -f segment -segment_frames 60,120,180 "$scratch/%d.h264"
for gop in {0..134}; do
  cat "$scratch/$((gop == 10 ? 2 : 1 + gop % 2 * 2)).h264"
done | "${ffmpeg[@]}" -r 30 -f h264 -i - -c copy "$folder/quiet.mp4"
