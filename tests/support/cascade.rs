//! Haar cascades whose result does not depend on the image.

/// A cascade that finds nothing, in a time proportional to `trees`.
pub fn finding_nothing(trees: usize) -> String {
    cascade(1, trees)
}

/// Every window that is not flat is a hit.
pub fn finding_everything() -> String {
    cascade(-1, 1)
}

/// One stage, whose sum is always 0.
fn cascade(threshold: i32, trees: usize) -> String {
    let tree = "<_><internalNodes>0 -1 0 0</internalNodes><leafValues>0 0</leafValues></_>";
    format!(
        "<opencv_storage><cascade>
        <stageType>BOOST</stageType><featureType>HAAR</featureType><height>20</height><width>20</width>
        <stages><_><stageThreshold>{threshold}</stageThreshold><weakClassifiers>{}</weakClassifiers></_></stages>
        <features><_><rects><_>0 0 20 20 -1</_><_>0 0 10 20 2</_></rects></_></features>
        </cascade></opencv_storage>",
        tree.repeat(trees)
    )
}
