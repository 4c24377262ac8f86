//! More objects in a frame than sightd follows.

use crate::rig::{Workspace, stream};
use crate::support::{cascade, clip, wait_until};

/// 416 squares that appear in the third frame. Their rows move in turn to the left and to the
/// right, so that it does not look like the camera's own motion.
const SWARM: &str = "color=size=624x480:rate=4:duration=3,format=gray,\
    geq='40+180*gte(N,2)*lt(mod(Y,30),12)*lt(mod(X+240+4*N*(1-2*mod(floor(Y/30),2)),24),12)'";

#[test]
fn a_frame_past_the_limit_of_objects_is_counted_and_logged_once() {
    let workspace = Workspace::new("cpu").with_ball();
    clip::write_drawn(&workspace.path("swarm.mkv"), SWARM);
    workspace.write("all.xml", &cascade::finding_everything());
    let config = [
        "[detectors.all]\nkind = 'cascade'\nmodel = 'all.xml'\nmin_neighbors = 0\nmax_size = 20\n"
            .into(),
        stream("calm", "ball.mkv"),
        stream("moving", "swarm.mkv"),
        stream("detected", "swarm.mkv") + "detectors = ['all']",
    ];
    let mut daemon = workspace.start(&config.concat());
    let counted = |name| daemon.series("sightd_frames_at_object_limit_total", name)[0];
    for name in ["moving", "detected"] {
        wait_until(name, || daemon.frames(name) > 0.0 && counted(name) >= 3.0);
    }
    daemon.wait_for_an_object("calm");
    assert_eq!(counted("calm"), 0.0);
    daemon.stop();
    let log = daemon.log();
    assert_eq!(log.matches("the limit of 512 objects").count(), 2, "{log}");
}
