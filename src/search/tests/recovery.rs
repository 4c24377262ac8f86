//! Stores that are damaged, deleted or of a later format.

use super::*;

#[tokio::test]
async fn damage_costs_only_the_tracks_on_the_damaged_pages() {
    let mut rig = Rig::with((0..2000).map(view)).await;
    rig.restart().await;
    let pages =
        "SELECT pageno FROM dbstat WHERE name = 'tracks' AND pagetype = 'leaf' LIMIT 1 OFFSET 3";
    let database = Connection::open(rig.path()).unwrap();
    let page: u32 = database.query_row(pages, [], |row| row.get(0)).unwrap();
    drop(database);
    let file = fs::File::options().write(true).open(rig.path()).unwrap();
    file.write_all_at(&[0xab; 16384], u64::from(page - 1) * 16384)
        .unwrap();

    rig.configure(Some("a"), LARGE, &[]).await;
    wait_until(|| rig.search.is_ready()).await;
    assert!((1500..2000).contains(&rig.search.tracks()));
    assert_eq!(rig.metrics.rebuilds.get(), 1);
    for track in [0, 1999] {
        assert_eq!(rig.find(like(track, 1)).await, [track]);
        let thumbnail = rig.search.thumbnail_of(uuid(track)).await.unwrap();
        assert_eq!(thumbnail.unwrap(), view(track).thumbnail);
    }
    assert!(!salvage::damaged_path(rig.path()).exists());
}

#[tokio::test]
async fn a_store_that_is_garbage_or_deleted_starts_empty() {
    let mut rig = Rig::with([view(0)]).await;
    rig.restart().await;
    fs::write(rig.path(), [7; 50_000]).unwrap();
    rig.configure(Some("a"), LARGE, &[]).await;
    wait_until(|| rig.search.is_ready()).await;
    rig.store([view(1)]).await;
    assert_eq!(rig.all().await, [1]);

    fs::remove_dir_all(rig.path().parent().unwrap()).unwrap();
    wait_until(|| rig.search.tracks() == 0 && rig.search.is_ready()).await;
    rig.store([view(2)]).await;
    assert_eq!(rig.all().await, [2]);
}

#[tokio::test]
async fn a_store_of_a_later_format_is_refused_and_left_unchanged() {
    let mut rig = Rig::with([view(0)]).await;
    rig.restart().await;
    let database = Connection::open(rig.path()).unwrap();
    database.pragma_update(None, "user_version", 99).unwrap();
    drop(database);
    let before = fs::read(rig.path()).unwrap();

    rig.configure(Some("a"), LARGE, &[]).await;
    rig.store([view(1)]).await;
    let refusal = rig.search.nearest(like(0, 1)).await.unwrap_err();
    assert!(refusal.to_string().contains("format 99"), "{refusal}");
    assert_eq!(
        (rig.metrics.up.get(), rig.metrics.dropped_by_failure.get()),
        (0, 1)
    );
    assert!(fs::read(rig.path()).unwrap() == before);
}
