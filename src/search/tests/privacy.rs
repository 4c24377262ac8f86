//! Privacy masks over stored tracks.

use super::*;

#[tokio::test]
async fn a_new_mask_removes_the_tracks_that_show_a_part_of_it() {
    let (top_left, elsewhere) = (Rect::new(0.1, 0.1, 0.2, 0.2), Rect::new(0.6, 0.1, 0.2, 0.2));
    let mask = [Rect::new(0.0, 0.0, 0.15, 0.15)];
    let at = |track, region, rotation| TrackView {
        region,
        picture: PictureSettings {
            rotation,
            masks: Vec::new(),
        },
        ..view(track)
    };
    let mut rig = Rig::with([
        at(0, top_left, Orientation::UPRIGHT),
        at(3, elsewhere, Orientation::UPRIGHT),
        // A turn by 90 degrees shows the top left at the top right.
        at(6, Rect::new(0.7, 0.1, 0.2, 0.2), Orientation::TURN_90),
        at(9, top_left, Orientation::TURN_90),
        // Of another stream.
        at(1, top_left, Orientation::UPRIGHT),
    ])
    .await;
    assert!(rig.files_hold(b"picture 00000"));
    rig.configure(Some("a"), LARGE, &mask).await;
    assert_eq!(rig.all().await, [1, 3, 9]);
    assert!(!rig.files_hold(b"picture 00000") && !rig.files_hold(b"picture 00006"));

    let cut_with_the_mask = TrackView {
        picture: masked(&mask),
        ..view(12)
    };
    rig.store([cut_with_the_mask, at(15, top_left, Orientation::UPRIGHT)])
        .await;
    assert_eq!(rig.all().await, [1, 3, 9, 12]);

    rig.restart().await;
    rig.configure(None, LARGE, &[mask[0], elsewhere]).await;
    rig.configure(Some("a"), LARGE, &[]).await;
    assert_eq!(rig.all().await, [1, 9, 12]);
    assert_eq!(rig.metrics.masked.get(), 4);
}

#[tokio::test]
async fn a_mask_covers_the_tracks_that_its_camera_saw_under_another_name() {
    let rig = Rig::with((0..3).map(view)).await;
    let (open, covered) = (masked(&[]), masked(&[view(0).region]));
    let mut masks = StreamMasks::default();
    masks.insert("renamed gate", Some(CameraId(0)), &covered);
    // Two streams of one camera each have their own masks.
    masks.insert(STREAMS[1], Some(CameraId(1)), &open);
    masks.insert("public yard", Some(CameraId(1)), &covered);
    // Another camera has taken this name.
    masks.insert(STREAMS[2], Some(CameraId(7)), &open);
    masks.insert("moved", Some(CameraId(2)), &covered);
    rig.apply(Some("a"), LARGE, masks).await;
    assert_eq!(rig.all().await, [1]);

    // These were on their way during the reload.
    rig.store((3..6).map(view)).await;
    assert_eq!(rig.all().await, [1, 4]);
}

#[tokio::test]
async fn tracks_are_withheld_while_their_streams_masks_are_unknown() {
    let rig = Rig::with((0..3).map(view)).await;
    let mut masks = StreamMasks::default();
    masks.unknown.insert(STREAMS[0].to_owned());
    rig.apply(Some("a"), LARGE, masks).await;
    assert_eq!(rig.all().await, [1, 2]);
    assert!(rig.search.thumbnail_of(uuid(0)).await.unwrap().is_none());
    assert!(rig.search.embedding_of(uuid(0)).await.unwrap().is_none());

    rig.configure(Some("a"), LARGE, &[]).await;
    assert_eq!(rig.all().await, [0, 1, 2]);
}

#[tokio::test]
async fn a_new_mask_erases_a_view_that_was_replaced() {
    let rig = Rig::with([view(0)]).await;
    let later = TrackView {
        region: Rect::new(0.6, 0.6, 0.2, 0.2),
        thumbnail: vec![1],
        ..view(0)
    };
    rig.store([later]).await;
    rig.configure(Some("a"), LARGE, &[view(0).region]).await;
    assert_eq!(rig.all().await, [0]);
    assert!(!rig.files_hold(b"picture 00000"));
}
