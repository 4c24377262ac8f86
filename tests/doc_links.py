#!/usr/bin/env python3
"""Checks that every link, anchor and file path that the documentation or the code mentions exists.

It reads the files that git tracks, and never uses the network. It checks:

- each relative link of a Markdown file, with its anchor;
- each mention of a page under docs/ in any text file, also by its installed path;
- each path of the repository that a Markdown file puts in backticks;
- that every page has a link to it from another.
"""

import functools
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CODE_BLOCK = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)\s]+)\)")
PAGE = re.compile(r"(?:(?<![\w-])(?<!\w/)docs|/usr/share/doc/sightd)/([\w/.-]+\.(?:md|json|png)(?:#[\w-]+)?)")
QUOTED_PATH = re.compile(r"`((?:src|kernels|tests|deploy|config)/[\w/.-]+)[` ]")


@functools.cache
def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to a page's headings."""
    headings = HEADING.findall(CODE_BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def references(file: Path, text: str) -> Iterator[tuple[int, str, Path]]:
    """Each reference's offset, its text, and the folder that it is relative to."""
    patterns = [(PAGE, ROOT / "docs")]
    if file.suffix == ".md":
        patterns += [(LINK, file.parent), (QUOTED_PATH, ROOT)]
    for pattern, folder in patterns:
        for match in pattern.finditer(text):
            yield match.start(), match[1], folder


def main() -> None:
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    files = [ROOT / name for name in listing.split("\0") if name]
    unlinked = {file for file in files if file.suffix == ".md" and file.is_relative_to(ROOT / "docs")}
    errors, count = [], 0
    for file in files:
        text = file.read_text(errors="replace")
        for offset, reference, folder in references(file, text):
            count += 1
            name, _, anchor = reference.partition("#")
            target = (folder / name).resolve() if name else file
            if not target.exists() or (anchor and anchor not in anchors(target)):
                line = text.count("\n", 0, offset) + 1
                errors.append(f"{file.relative_to(ROOT)}:{line}: {reference} does not exist")
            if file.suffix == ".md" and target != file:
                unlinked.discard(target)
    errors += [f"no page links to {page.relative_to(ROOT)}" for page in sorted(unlinked)]
    if errors:
        sys.exit("\n".join(errors))
    print(f"All {count} references exist.")


if __name__ == "__main__":
    main()
