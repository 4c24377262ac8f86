//! A quiet scene with sensor noise, which an object crosses now and then.

use std::path::Path;

use super::tools::ffmpeg;

pub const VARIABLE_RATE: &str = "-crf 28";
/// With filler data, so that every frame between keyframes has about the same size.
pub const CONSTANT_RATE: &str = "-b:v 150k -maxrate 150k -bufsize 30k -nal-hrd cbr";

/// Writes `seconds` of 160 by 96 pixels at 10 frames a second, as H.264 with these `options`. Each
/// of `visits` is the start and the length of a crossing from left to right, in seconds.
pub fn write(path: &Path, seconds: u32, visits: &[(f32, f32)], options: &str) {
    let still = |size: &str, luma: &str| {
        format!("color=size={size}:rate=10,trim=end_frame=1,format=gray,geq='{luma}',loop=-1:1")
    };
    let left_edge = |(start, length): &(f32, f32)| {
        format!("between(t-{start},0,{length})*180*(t-{start})/{length}")
    };
    let edges: Vec<_> = visits.iter().map(left_edge).collect();
    let graph = format!(
        "{}[scene];{}[object];[scene][object]overlay=x='-20+0{}':y=40,noise=c0s=3:c0f=t",
        still("160x96", "80+25*sin(X/2+Y*Y/40)*sin(Y/1.5+X*X/90)"),
        still("20x20", "205+35*sin(X/2)*sin(Y/3)"),
        edges
            .iter()
            .flat_map(|edge| ["+", edge])
            .collect::<String>(),
    );
    let encoder = format!(
        "-t {seconds} -c:v libx264 -preset veryfast -threads 1 -sc_threshold 0 -pix_fmt yuv420p {options}"
    );
    let input = ["-f", "lavfi", "-i", &graph];
    ffmpeg(path, input.into_iter().chain(encoder.split(' ')));
}
