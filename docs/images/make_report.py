"""Draws report.png from the demo. Needs the development tools, and Chromium on PATH."""

import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import edgekit

with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
    edgekit.demo(folder)
    edgekit.eval(config=Path(folder, "edgekit.toml"), html=(report := Path(folder, "report.html")))
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1040, "height": 800}, offline=True)
    page.goto(report.as_uri())
    bottom = page.locator(".frame").nth(1).evaluate("frame => frame.offsetTop")
    shot = page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": 1040, "height": bottom})

picture = Image.open(io.BytesIO(shot)).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1)
picture.save(Path(__file__).with_name("report.png"), optimize=True)
