"""The manual is true: its examples run as printed, its links lead somewhere, and its reference
is that of today's .td files."""

import re
import subprocess
import sys
from dataclasses import replace

import manual
import pytest
from harness import ROOT
from manual import PAGES, PageError, find_examples
from sweeps import sweep

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def list_examples():
    for page in PAGES:
        try:
            examples = find_examples(page.name, page.read_text())
        except PageError:
            continue  # test_every_fence_has_a_known_kind fails for it.
        for example in examples:
            yield pytest.param(example, id=example.name, marks=[sweep] if example.quick else [])
            if example.quick:
                code = f"{example.code.rstrip()} {example.quick}\n"
                yield pytest.param(replace(example, code=code), id=f"{example.name}-quick")


@pytest.mark.parametrize("example", list(list_examples()))
def test_example(example, gdn, tmp_path):
    manual.run(example, tmp_path, gdn.env)


@each_page
def test_every_fence_has_a_known_kind(page):
    find_examples(page.name, page.read_text())


@each_page
def test_links_lead_somewhere(page):
    assert list(manual.find_broken_links(page)) == []


@each_page
def test_named_files_exist(page):
    assert list(manual.find_missing_files(page)) == []


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    linked = re.findall(r"\]\(([^)#]*)", readme.read_text())
    assert [page.name for page in pages if str(page.relative_to(ROOT)) not in linked] == []


def test_the_reference_is_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/reference.py", tmp_path], check=True)

    def read(folder):
        return {page.name: page.read_text() for page in folder.iterdir()}

    assert read(ROOT / "docs/reference") == read(tmp_path), "run scripts/reference.py"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```\nx\n```", "page:1: unknown fence ''"),
        ("\n```bash\nx\n```", "page:2: unknown fence 'bash'"),
        ("- Item\n  ```py\n  x\n  ```", "unknown fence 'py'"),
        ("```sh slow=yes\nx\n```", "unknown fence"),
        ("```sh skip\nx\n```", "an option has no value"),
        ("```sh\nx\n", "not closed"),
        ("Run:\n\n    gdn doctor\n", "needs a fence: gdn doctor"),
        ("```text\nx\n```\n```output\nx\n```", "no example that runs comes just before"),
        ("```text file=a\nx\n```\n```sh\ncat a\n```", "not told the name a"),
        ("`a.py`\n```python file=a.py\nx\n```\n```sh\nls\n```", "no example that runs uses a.py"),
        ("```sh\nfalse && true\ntrue\n```", "one command a line"),
        ("```sh quick=-l\nls\nls\n```", "only a single command"),
        ("```sh\nfalse\ntrue\n```", "status 1"),
        ("```sh\nfalse | cat\n```", "status 1"),
        ("```sh status=2\ntrue\n```", "status 0"),
        ("```sh\necho 1 2 3\n```\n```output\n1 ... 4\n```", "but printed\n1 2 3"),
        ("```python\nimport os\n```\n```python\nos.getcwd()\n```", "'os' is not defined"),
        ("```cpp\nint x;\n```", "main"),
        ("```mlir\ngdn.nothing\n```", "status 2"),
    ],
)
def test_a_faulty_page_fails(text, message, gdn, tmp_path_factory):
    with pytest.raises(PageError, match=message):
        for example in find_examples("page", text):
            manual.run(example, tmp_path_factory.mktemp("example"), gdn.env)


def test_broken_links_and_missing_files_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# `A` b\n```text\n# C\n```\n[1](#a-b) [2](page.md#c) [3](none.md) `[4](x)`")
    assert list(manual.find_broken_links(page)) == ["page.md#c", "none.md#"]
    page.write_text("`scripts/test.sh` `docs/` `examples/*.mlir` `scripts/none.sh --help`")
    assert list(manual.find_missing_files(page)) == ["scripts/none.sh"]
