"""Names stay text in every form of a profile."""

import csv
import io

import onnx
import openpyxl
import pytest
from onnx import helper

import edgekit
from edgekit.report.spreadsheets import to_csv, to_xlsx

NAMES = ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1", "\t=1", "007", "1e5", "3/4", "TRUE", "'q"]
PLAIN = ["/conv/Conv", "{=1+1}", "mailto:nobody", 'a,"b";=1', "<script>x</script>", "größe", "2d_conv"]


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def test_a_csv_marks_what_a_spreadsheet_would_not_take_for_text():
    rows = read_csv(to_csv({"nodes": [{"name": name, "ms": -1.5} for name in NAMES + PLAIN]}))
    assert [row["name"] for row in rows] == [f"'{name}" for name in NAMES] + PLAIN
    assert {row["ms"] for row in rows} == {"-1.5"}


def test_a_workbook_holds_names_as_they_are():
    book = to_xlsx({"nodes": [{"name": name, "ms": 1.5} for name in NAMES + PLAIN]})
    rows = list(openpyxl.load_workbook(io.BytesIO(book))["nodes"])[1:]
    assert [(name.value, name.data_type, name.hyperlink, ms.value) for name, ms in rows] == [
        (name, "s", None, 1.5) for name in NAMES + PLAIN
    ]


def test_every_form_has_the_same_figures(tmp_path, visit):
    names = ["=1+1", "<script>x</script>"]
    x, y = (helper.make_tensor_value_info(name, 1, [64]) for name in "xy")
    nodes = [helper.make_node("Sin", "x", "s", names[0]), helper.make_node("Cos", "s", "y", names[1])]
    graph, path = helper.make_graph(nodes, "g", [x], [y]), tmp_path / "=<b>.onnx"
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 13)]), path)
    files = {kind: tmp_path / f"out.{kind}" for kind in ("csv", "xlsx", "html")}
    result = edgekit.profile(path, runs=3, gemm=True, sizes=[8], types=["float32", "bfloat16"], **files)
    [model] = result.models

    rows = read_csv(files["csv"].read_text(encoding="utf-8"))
    assert (rows[0]["model"], float(rows[0]["median_ms"])) == ("'=<b>.onnx", model.latency.median_ms)
    assert [row["status"] for row in rows if row["table"] == "gemm"] == ["native", "unsupported"]

    book = openpyxl.load_workbook(files["xlsx"])
    assert book.sheetnames == ["latency", "operators", "nodes", "gemm"]
    assert dict(zip(*book["latency"].values, strict=True))["p99_ms"] == pytest.approx(model.latency.p99_ms)

    page = visit(files["html"])
    assert page.inner_text("h1") == path.name
    assert sorted(page.locator("#nodes-1 td.name").all_inner_texts()) == sorted(names)
    assert "bfloat16" in page.inner_text("#unsupported")
    assert page.locator("#latency .plot path").count() == 1
    assert str(tmp_path) not in page.content()
