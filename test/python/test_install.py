"""Each way to install works away from the checkout. docs/install.md also runs as printed."""

import os
import re
import subprocess
import sys
import zipfile
from importlib.metadata import Distribution
from pathlib import Path

import pytest
from harness import BUILD, EXAMPLES, ROOT
from manual import find_compiler, find_examples

pytestmark = pytest.mark.skipif(
    not (BUILD / "cmake_install.cmake").exists(), reason="needs the checkout's configured build"
)

VERSION = re.search(r"project\(gdn VERSION ([0-9.]+)", (ROOT / "CMakeLists.txt").read_text())[1]
LICENCES = ("LICENSE", "THIRD_PARTY_NOTICES")
MIXER = ["run", "qwen35_mixer.mlir", "--random", "--seq-lens", "5", "--check", "--device"]
TRAIN = """
import hashlib, torch, gdnjit
from gdnjit.compat.fla import causal_conv1d, chunk_gated_delta_rule, l2norm

torch.manual_seed(0)
x, weight = torch.randn(1, 70, 96).requires_grad_(), torch.randn(96, 4).requires_grad_()
q, k, v = causal_conv1d(x, weight, activation="silu")[0].unflatten(2, (3, 32)).chunk(3, dim=2)
beta = torch.rand(1, 70, 1)
o, _ = chunk_gated_delta_rule(q, k, v, -beta, beta, use_qk_l2norm_in_kernel=True)
o.backward(torch.ones_like(o))
assert x.grad.isfinite().all() and x.grad.any()
with gdnjit.testing.emulate("sm_80"):
    assert l2norm(torch.ones(4), 0).tolist() == [0.5] * 4
bits = hashlib.sha256(str([tensor.tolist() for tensor in (o, x.grad, weight.grad)]).encode())
print(gdnjit.__file__, gdnjit.__version__, bits.hexdigest(), gdnjit.cache_info().compiles, sep="|")
"""


def run(*command, cwd="/", env=None, status=0):
    process = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert process.returncode == status, process.stdout + process.stderr
    return process.stderr if status else process.stdout


def check_tools(gdn, folder, env):
    """With `env` for a whole environment, so nothing leads to the checkout's binaries."""
    for tool in ("gdn", "gdn-opt"):
        assert run(folder / tool, "--version", env=env).startswith(f"{tool} {VERSION} (MLIR 22.")
    for device in ("cpu", "emu:sm_80"):
        assert run(folder / "gdn", *MIXER, device, cwd=EXAMPLES, env=env).count(", ok") == 2
    flops = ["flops", EXAMPLES / "qwen35_mixer.mlir", "--seq-lens", "300,212"]
    assert run(folder / "gdn", *flops, env=env) == gdn(*flops).stdout
    assert "tile.kernel" in run(folder / "gdn-opt", flops[1], "--emit=tile", env=env)


def check_libraries(folder):
    """The tools load the libgdn beside them, and nothing from where they are started."""
    (folder / "libstdc++.so.6").write_text("not a library")
    for tool in ("gdn", "gdn-opt"):
        loaded = run(folder / "bin" / tool, cwd=folder, env={"LD_TRACE_LOADED_OBJECTS": "1"})
        assert f"libgdn.so => {folder}/" in loaded


def check_licences(folder):
    for name in LICENCES:
        assert (folder / name).read_bytes() == (ROOT / name).read_bytes()


@pytest.fixture
def bare(gdn):
    """The environment of a host that has only NVRTC."""
    nvrtc = re.search(r"^nvrtc .*?, (/.*)", gdn("doctor").stdout, re.MULTILINE)[1]
    return {"GDN_NVRTC": nvrtc, "GDN_CACHE_DIR": gdn.env["GDN_CACHE_DIR"]}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(ROOT / "scripts/wheel.sh", "--no-build", "--output", folder)
    (path,) = folder.iterdir()
    return path


def test_the_wheels_tag_and_metadata_are_true(wheel, tmp_path):
    glibc = re.fullmatch(rf"gdnjit-{VERSION}-py3-none-manylinux_2_(\d+)_x86_64.whl", wheel.name)
    zipfile.ZipFile(wheel).extractall(tmp_path)
    binaries = [*tmp_path.glob("gdnjit/bin/*"), *tmp_path.glob("gdnjit/lib/*")]
    assert [path.name for path in binaries if path.stat().st_size > 5e6] == ["libgdn.so"]
    needed = re.findall(rb"\0GLIBC_2\.(\d+)", b"".join(path.read_bytes() for path in binaries))
    assert max(map(int, needed)) <= int(glibc[1])
    if "bookworm" in Path("/etc/os-release").read_text():
        assert glibc[1] == "35", "the manual promises Ubuntu 22.04"

    folder = tmp_path / f"gdnjit-{VERSION}.dist-info"
    check_licences(folder / "licenses")
    package = Distribution.at(folder)
    assert package.metadata["License-Expression"] in (ROOT / "LICENSE").read_text()
    assert 'nvidia-cuda-nvrtc-cu12>=12.0; extra == "cuda"' in package.requires


def test_the_wheel_trains_in_another_environment(gdn, wheel, tmp_path):
    # Links stand in for the installation of PyTorch and NVRTC.
    prefix = tmp_path / "some where"
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    (packages,) = prefix.glob("lib/python*/site-packages")
    for package in (ROOT / ".venv" / packages.relative_to(prefix)).iterdir():
        if package.suffix != ".pth":
            (packages / package.name).symlink_to(package)
    python, env = prefix / "bin/python", {"GDN_CACHE_DIR": str(tmp_path / "cache")}
    run(python, "-m", "pip", "install", "--no-index", wheel, env=env)

    cold, warm = (run(python, "-c", TRAIN, env=env).strip().split("|") for _ in range(2))
    bits = run(sys.executable, "-c", TRAIN, env=gdn.env).split("|")[2]
    assert warm == [str(packages / "gdnjit/__init__.py"), VERSION, bits, "0"]
    assert cold[:3] == warm[:3] and int(cold[3]) > 0
    check_tools(gdn, prefix / "bin", env)


def test_the_binding_works_with_the_oldest_tvm_ffi_that_the_wheel_allows():
    """Tensors, streams, errors, callbacks and containers all pass through tvm-ffi."""
    oldest = re.search(r"apache-tvm-ffi>=([0-9.]+)", (ROOT / "pyproject.toml").read_text())[1]
    env = os.environ | {"PYTHONPATH": str(ROOT / ".venv/oldest-tvm-ffi")}
    tests = ["test/python/package/test_package.py", "-k", "not triton and not emu and not Flops"]
    code = "import sys, pytest, tvm_ffi; print(tvm_ffi.__version__); sys.exit(pytest.main())"
    output = run(sys.executable, "-c", code, *tests, cwd=ROOT, env=env)
    assert output.splitlines()[0] == oldest


def test_the_bundle_runs_from_another_folder(gdn, bare, tmp_path):
    run(ROOT / "scripts/bundle.sh", "--no-build", "--output", tmp_path)
    bundle = tmp_path / "some where"
    bundle.mkdir()
    archive = tmp_path / f"gdnjit-{VERSION}-linux-x86_64.tar.gz"
    run("tar", "xf", archive, "--strip-components=1", "-C", bundle)
    check_libraries(bundle)
    check_licences(bundle)
    check_tools(gdn, bundle / "bin", bare)
    assert {path.name for path in EXAMPLES.glob("*.*")} <= set(os.listdir(bundle / "examples"))


def test_the_cmake_package_works_after_it_is_moved(gdn, tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first", "--strip")
    prefix = (tmp_path / "first").rename(tmp_path / "moved hère")
    check_libraries(prefix)
    check_licences(prefix / "share/doc/gdn")
    assert not [file for file in prefix.rglob("*.cmake") if str(ROOT) in file.read_text()]

    examples = find_examples("install.md", (ROOT / "docs/install.md").read_text())
    (example,) = (example for example in examples if "cmake --install" in example.code)
    for name, text in example.files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    configure = ["cmake", "-GNinja", "-Sapp", f"-DCMAKE_PREFIX_PATH={prefix}"]
    configure.append(f"-DCMAKE_CXX_COMPILER={find_compiler()}")
    run(*configure, "-Bout", cwd=tmp_path)
    run("cmake", "--build", "out", cwd=tmp_path)
    assert run(tmp_path / "out/app", env=gdn.env) == example.output.splitlines()[-1] + "\n"

    no_headers = ["-DCMAKE_FIND_ROOT_PATH=/absent", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    assert "libdlpack-dev" in run(*configure, "-Bother", *no_headers, cwd=tmp_path, status=1)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="the sources are not a clone")
def test_pip_takes_the_manuals_address_of_a_clone():
    printed = re.search(r'pip install "(.*git\+file.*)"', (ROOT / "docs/install.md").read_text())[1]
    flags = ["--dry-run", "--no-build-isolation", "--no-deps", "--no-index", "--ignore-installed"]
    output = run(sys.executable, "-m", "pip", "install", *flags, printed.replace("$PWD", str(ROOT)))
    assert "Would install gdnjit-" in output


def test_pip_configures_a_source_build_whatever_the_default_compiler(tmp_path):
    """It builds one small library, since the rest would take as long as the first time."""
    settings = [f"build-dir={tmp_path}/build", "build.targets=GdnTarget", "install.components=none"]
    pip = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index"]
    env = os.environ | {"CC": "false", "CXX": "false"}
    run(*pip, *(f"-C{setting}" for setting in settings), ROOT, cwd=tmp_path, env=env)
    commands = (tmp_path / "build/compile_commands.json").read_text()
    assert "bin/clang++ " in commands and "lib/Python/Module.cpp" in commands
    assert f"{ROOT}/test/" not in commands


@pytest.mark.parametrize(
    ("missing", "option"),
    [
        ("Clang 22", "-DLLVM_PREFIX=/absent"),
        ("Boost.Program_options", "-DCMAKE_DISABLE_FIND_PACKAGE_Boost=ON"),
        ("zstd's headers", "-DCMAKE_DISABLE_FIND_PACKAGE_zstd=ON"),
    ],
)
def test_a_missing_package_is_named_with_the_commands_that_install_it(tmp_path, missing, option):
    message = run("cmake", "-GNinja", "-S", ROOT, "-B", tmp_path, option, status=1)
    assert f"gdnjit needs {missing}." in message

    # The lists are those of the manual, and part of those that the scripts install.
    commands = re.findall(r"(?:apt-get|conda) install .*\n.*", message)
    manual = (ROOT / "docs/install.md").read_text()
    assert len(commands) == 2
    for command, array in zip(commands, ("BUILD_PACKAGES", "CONDA_PACKAGES"), strict=True):
        words = command.replace("\\", "").replace("-c conda-forge", "").split()[2:]
        listed = run("bash", "-c", f"source scripts/common.sh; echo ${{{array}[@]}}", cwd=ROOT)
        assert set(words) <= set(listed.split()) & set(manual.split())


def test_every_archive_that_we_link_has_a_notice():
    notices = (ROOT / "THIRD_PARTY_NOTICES").read_text()
    headings = {"LLVM": "LLVM and", "MLIR": "and MLIR", "zstd": "Zstandard", "boost": "Boost."}
    rules = (BUILD / "build.ninja").read_text()
    for binary in ("lib/libgdn.so", "lib/libgdn_python.so", "bin/gdn", "bin/gdn-opt"):
        links = re.search(f"(?ms)^build {binary}: .*?LINK_LIBRARIES = (.*?)$", rules)[1]
        for archive in re.findall(r"/lib(?!Gdn)(\w+)\.a\b", links):
            assert any(archive.startswith(k) and v in notices for k, v in headings.items()), archive
