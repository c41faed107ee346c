"""lit configuration that runs the GoogleTest binaries."""

import os

import lit.formats

config.name = "gdn-unit"
config.test_format = lit.formats.GoogleTest(".", "Tests")
config.test_source_root = config.test_exec_root = os.path.join(config.build_dir, "unit")
