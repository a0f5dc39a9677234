import runpy
from pathlib import Path


def test_the_page_of_operators_matches_the_code():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "operator_tables.py")
    assert script["PAGE"].read_text("utf-8") == script["page"](), "Run scripts/operator_tables.py."
