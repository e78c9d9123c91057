"""The manual's code runs and prints what the manual shows, and its links and paths lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, SCENARIOS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


WITH_CODE = [(page, language) for page in PAGES for language in ("python", "sh") if blocks(page, language)]


@pytest.mark.parametrize(("page", "language"), WITH_CODE, ids=lambda value: getattr(value, "name", value))
def test_code_runs(page, language, tmp_path):
    code = "\n".join(blocks(page, language))
    if "mpicc" in code and not shutil.which("mpicc"):
        pytest.skip("it needs an MPI compiler")
    if re.search("mpi4py|mpicc", code):
        pytest.importorskip("ziglang")
    if re.search(r"torch|(ddp|fsdp|transformer)\.py", code):
        pytest.importorskip("torch")
    shutil.copytree(SCENARIOS, tmp_path / "scenarios")
    (tmp_path / "page").write_text(code)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "page"] if language == "python" else ["bash", "-e", "-o", "pipefail", "page"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    printed = done.stdout + done.stderr
    assert done.returncode == 0, printed
    for shown in blocks(page, "output") if language == "sh" else []:
        assert shown in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_files_exist(page):
    folders = "emu|algorithms|transports|benchmarks|docs"
    named = re.findall(rf"(?<![\w./-])(?:{folders})/[\w/.-]*[\w/]", page.read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
