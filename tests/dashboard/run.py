#!/usr/bin/env python3
"""Uses the dashboard in headless Chromium, against daemons that it starts.

Arguments are those of `unittest discover`, such as `-k drawing`.

SIGHTD_BIN               the binary
DASHBOARD_FROM_DISK=1    the browser gets the page's files from the checkout, so that a change to them needs no build
DASHBOARD_SCREENSHOTS    a folder for pictures of the pages that the tests reach
"""

import sys
import unittest
from pathlib import Path

sys.dont_write_bytecode = True
unittest.main(module=None, argv=[sys.argv[0], "discover", "--start-directory", str(Path(__file__).parent), *sys.argv[1:]])
