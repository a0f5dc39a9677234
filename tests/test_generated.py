import runpy
from pathlib import Path


def test_the_reference_pages_and_the_keywords_match_the_declarations():
    files = runpy.run_path(Path(__file__).parents[1] / "scripts" / "generate.py")["files"]()
    assert len(files) == 4
    for path, text in files.items():
        assert path.read_text("utf-8") == text, "Run scripts/generate.py."
