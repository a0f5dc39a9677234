"""The tutorial's commands run, and the manual's links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text("utf-8"))
    ]
    assert len(links) > 50
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.is_file(), (page, link)
        assert not anchor or anchor in anchors(target), (page, link)


def test_the_tutorial_ends_in_a_scored_bundle(tmp_path):
    pytest.importorskip("torch")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    blocks = re.findall(r"(?s)```(sh|python|toml)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"))
    printed = ""
    for language, text in blocks:
        if language != "sh":
            (tmp_path / text.split()[1]).write_text(text)
            continue
        ran = subprocess.run(
            ["sh", "-ec", text], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        if ran.returncode and text.startswith("hf ") and "CI" not in os.environ:
            pytest.skip("the model cannot be downloaded")
        assert ran.returncode == 0, ran.stdout + ran.stderr
        printed += ran.stdout
    assert "100.0% of the work runs on the accelerator" in printed
    assert re.search(r"The top-1, .* as required", ran.stdout)
    assert (tmp_path / "report.html").is_file()
