"""An installation and the archive, laid out from the build under test, and run with no checkout in reach."""

import shutil
import subprocess

import pytest


@pytest.fixture
def lay_out(root, build):
    def run(function, target):
        script = f'set -euo pipefail; . mk/layout.sh; {function} "$1" "$2"'
        subprocess.run(["bash", "-c", script, "bash", build, target], cwd=root, check=True)

    return run


@pytest.mark.parametrize("function", ["install_into", "make_folder"])
def test_the_main_job_runs_from_a_moved_copy(squadtrain, lay_out, tiny_job, tmp_path, function):
    lay_out(function, tmp_path / "first")
    top = shutil.move(tmp_path / "first", tmp_path / "moved on")
    (tmp_path / "link").symlink_to(top / "bin" / "squadtrain")
    squadtrain.path = tmp_path / "link"
    assert squadtrain("conf/base.ini", *tiny_job, "--max-steps", 1).result["learning_rate"] == 3e-5
    assert (tmp_path / "runs" / "base" / "model.safetensors").exists()
    assert squadtrain("fetch", "sample").result["sample"]["train"].startswith(str(top))
    assert (top / "share" / "man" / "man1" / "squadtrain.1").read_text().startswith(".TH SQUADTRAIN")
    assert "complete " in (top / "share" / "bash-completion" / "completions" / "squadtrain").read_text()

    if function == "make_folder":
        libraries = subprocess.check_output(["ldd", top / "bin" / "squadtrain"], text=True).splitlines()
        foreign = {line.split(".so")[0].strip() for line in libraries if "=>" in line and str(top) not in line}
        assert foreign <= {f"lib{name}" for name in "c m mvec dl rt pthread resolv stdc++ gcc_s".split()}
        assert (top / "bench" / "on-gpu.sh").exists()
    shutil.rmtree(top)


def test_missing_packages_are_listed_where_they_cannot_be_installed(root):
    script = ". mk/packages.sh; can_install() { false; }; NEEDS+='build header absent/absent.h libabsent-dev'"
    outcome = subprocess.run(
        ["bash", "-c", f"{script}; need_packages build"], cwd=root, capture_output=True, text=True, check=False
    )
    assert outcome.returncode == 1
    assert "\n    libabsent-dev\n" in outcome.stderr


@pytest.mark.parametrize("words", [["instal"], ["install"]])
def test_build_script_refuses_wrong_usage(root, words):
    outcome = subprocess.run([root / "build.sh", *words], capture_output=True, text=True, check=False)
    assert outcome.returncode == 2
    assert "./build.sh install" in outcome.stderr
