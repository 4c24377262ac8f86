//! Parses and validates OpenCV's cascade XML.

use anyhow::{Context, Result, anyhow, bail, ensure};
use roxmltree::{Document, Node, ParsingOptions};

use crate::geometry::Size;
use crate::ops::cascade::{Branch, Cascade, Feature, Split, Stage, Term};

/// Limits the cost of evaluating one window. It is eight times the count in the largest cascade
/// that OpenCV ships.
const MAX_SPLITS: usize = 1 << 16;
const MAX_XML_NODES: u32 = 1 << 21;

pub(super) fn read(text: &str) -> Result<Cascade> {
    let options = ParsingOptions {
        nodes_limit: MAX_XML_NODES,
        ..ParsingOptions::default()
    };
    let document = Document::parse_with_options(text, options)
        .map_err(|error| anyhow!("it is not readable XML: {error}"))?;
    let storage = document.root_element();
    let root = items(storage)
        .next()
        .filter(|_| storage.has_tag_name("opencv_storage"));
    let root = root.context("it is not an OpenCV cascade")?;
    check_kind(root)?;

    let window = read_window(root)?;
    let features = items(child(root, "features")?).map(|node| read_feature(node, window));
    let features = features.collect::<Result<Vec<_>>>()?;
    let stages = items(child(root, "stages")?).map(|node| read_stage(node, &features));
    let stages = stages.collect::<Result<Vec<_>>>()?;
    ensure!(!stages.is_empty(), "it has no stages");
    let splits: usize = stages
        .iter()
        .flat_map(|stage| &stage.trees)
        .map(Vec::len)
        .sum();
    ensure!(
        splits <= MAX_SPLITS,
        "it has {splits} tree nodes, and the limit is {MAX_SPLITS}"
    );
    Ok(Cascade::new(window, stages))
}

fn check_kind(root: Node) -> Result<()> {
    ensure!(
        root.attribute("type_id") != Some("opencv-haar-classifier"),
        "it is in OpenCV's old Haar format; convert it with `CascadeClassifier::convert`"
    );
    for (name, supported) in [("featureType", "HAAR"), ("stageType", "BOOST")] {
        let found = words(child(root, name)?)
            .next()
            .unwrap_or_default()
            .trim_matches('"');
        ensure!(
            found == supported,
            "its {name} is {found:.20}, and only {supported} is supported"
        );
    }
    Ok(())
}

fn read_window(root: Node) -> Result<Size> {
    let window = Size::new(
        number(child(root, "width")?)?,
        number(child(root, "height")?)?,
    );
    let (sides, area) = (3..=Cascade::MAX_WINDOW_SIDE, Cascade::MAX_WINDOW_AREA);
    ensure!(
        sides.contains(&window.width) && sides.contains(&window.height) && window.area() <= area,
        "its window is {window}; each side must be from 3 to {}, and the area at most {area} pixels",
        sides.end()
    );
    Ok(window)
}

fn read_feature(node: Node, window: Size) -> Result<Feature> {
    let tilted = child_if_any(node, "tilted").map_or(Ok(0u8), number)? != 0;
    let rects = child(node, "rects")?;
    let mut terms = [Term::default(); 3];
    if !(1..=terms.len()).contains(&items(rects).count()) {
        return Err(error_at(rects, "a feature needs one to three rectangles"));
    }
    for (term, rect) in terms.iter_mut().zip(items(rects)) {
        *term =
            read_term(&numbers(rect)?, tilted, window).map_err(|error| error_at(rect, error))?;
    }
    Ok(Feature { tilted, terms })
}

fn read_term(values: &[f32], tilted: bool, window: Size) -> Result<Term> {
    let &[x, y, width, height, weight] = values else {
        bail!("a rectangle needs five numbers");
    };
    ensure!(
        values.iter().all(|value| value.fract() == 0.0)
            && width.min(height) >= 0.0
            && weight.abs() < 128.0,
        "a rectangle needs whole numbers, no negative side, and a weight from -127 to 127"
    );
    let corners = if tilted {
        [
            [x, y],
            [x - height, y + height],
            [x + width, y + width],
            [x + width - height, y + width + height],
        ]
    } else {
        [
            [x, y],
            [x + width, y],
            [x, y + height],
            [x + width, y + height],
        ]
    };
    let inside = |&[x, y]: &[f32; 2]| {
        x.min(y) >= 0.0 && x <= window.width as f32 && y <= window.height as f32
    };
    ensure!(
        corners.iter().all(inside),
        "a rectangle leaves the {window} window"
    );
    Ok(Term {
        corners: corners.map(|corner| corner.map(|at| at as u8)),
        weight: weight as i8,
    })
}

fn read_stage(node: Node, features: &[Feature]) -> Result<Stage> {
    let trees = items(child(node, "weakClassifiers")?).map(|tree| {
        let (splits, leaves) = (child(tree, "internalNodes")?, child(tree, "leafValues")?);
        read_tree(&numbers(splits)?, &numbers(leaves)?, features)
            .map_err(|error| error_at(tree, error))
    });
    let trees = trees.collect::<Result<Vec<_>>>()?;
    if trees.is_empty() {
        return Err(error_at(node, "a stage has no classifiers"));
    }
    let threshold = child(node, "stageThreshold")?;
    let &[threshold] = &numbers(threshold)?[..] else {
        return Err(error_at(threshold, "a stage needs one threshold"));
    };
    Ok(Stage { threshold, trees })
}

/// In the file, a split is four numbers: two branches, a feature's index and a threshold. A
/// positive branch is the index of a split, and any other is the negated index of a leaf.
fn read_tree(splits: &[f32], leaves: &[f32], features: &[Feature]) -> Result<Vec<Split>> {
    let (splits, rest) = splits.as_chunks();
    ensure!(
        !splits.is_empty() && rest.is_empty() && leaves.len() == splits.len() + 1,
        "a tree needs four numbers for each node, and one more leaf than nodes"
    );
    let index = |value: f32, len: usize| {
        (value >= 0.0 && value.fract() == 0.0 && (value as usize) < len).then_some(value as usize)
    };
    let read_split = |(own, &[below, above, feature, threshold]): (usize, &[f32; 4])| {
        let branch = |value: f32| {
            let later = index(value, splits.len())
                .filter(|&split| split > own)
                .map(Branch::Split);
            let leaf = index(-value, leaves.len()).map(|leaf| Branch::Leaf(leaves[leaf]));
            leaf.or(later)
                .context("a branch must lead to a leaf or to a later node")
        };
        let feature = index(feature, features.len()).context("a node names a missing feature")?;
        Ok(Split {
            feature: features[feature],
            threshold,
            branches: [branch(below)?, branch(above)?],
        })
    };
    splits.iter().enumerate().map(read_split).collect()
}

fn items<'a, 'input>(node: Node<'a, 'input>) -> impl Iterator<Item = Node<'a, 'input>> {
    node.children().filter(Node::is_element)
}

fn child_if_any<'a, 'input>(node: Node<'a, 'input>, name: &str) -> Option<Node<'a, 'input>> {
    items(node).find(|child| child.has_tag_name(name))
}

fn child<'a, 'input>(node: Node<'a, 'input>, name: &str) -> Result<Node<'a, 'input>> {
    child_if_any(node, name).ok_or_else(|| error_at(node, format!("<{name}> is missing")))
}

fn words<'a>(node: Node<'a, '_>) -> impl Iterator<Item = &'a str> {
    let texts = node
        .children()
        .filter(Node::is_text)
        .filter_map(|text| text.text());
    texts.flat_map(str::split_whitespace)
}

fn numbers(node: Node) -> Result<Vec<f32>> {
    let finite = |word: &str| word.parse().ok().filter(|value: &f32| value.is_finite());
    words(node)
        .map(|word| {
            finite(word)
                .ok_or_else(|| error_at(node, format!("`{word:.20}` is not a finite number")))
        })
        .collect()
}

fn number<T: std::str::FromStr>(node: Node) -> Result<T> {
    let value = words(node).next().and_then(|word| word.parse().ok());
    value.ok_or_else(|| {
        error_at(
            node,
            format!("<{}> needs a small whole number", node.tag_name().name()),
        )
    })
}

fn error_at(node: Node, problem: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "line {}: {problem}",
        node.document().text_pos_at(node.range().start).row
    )
}
