"""The manual's complete programs work as they are printed."""

import re
import subprocess

from harness import BUILD, ROOT

PROJECT = """
cmake_minimum_required(VERSION 3.24)
project(example CXX)
find_package(gdn 0.1 REQUIRED)
add_executable(example example.cpp)
target_link_libraries(example PRIVATE gdn::jit)
"""


def first_block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def find_anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub("```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in find_anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_gdn_program(gdn, tmp_path):
    (tmp_path / "layer.mlir").write_text(first_block("ir.md", "mlir"))
    run = gdn("run", "layer.mlir", "--device", "cpu", "--random", "--seq-lens", "70,70", "--check")
    assert run.stdout.count(", ok") == 1


def test_the_cpp_program_builds_against_the_installed_package(gdn, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=gdn.env, text=True)

    cache = (BUILD / "CMakeCache.txt").read_text()
    compiler = re.search("^CMAKE_CXX_COMPILER:.*?=(.*)", cache, re.MULTILINE)[1]
    prefix = tmp_path / "installed here"
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "example.cpp").write_text(first_block("cpp.md", "cpp"))

    run("cmake", "--install", BUILD, "--prefix", prefix)
    run(
        "cmake",
        "-GNinja",
        "-Bout",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_CXX_COMPILER={compiler}",
    )
    run("cmake", "--build", "out")
    assert run("out/example") == "0.5 2\n"
    assert run(prefix / "bin/gdn", "--version").startswith("gdn ")
