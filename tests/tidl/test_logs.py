from pathlib import Path

import pytest

from edgekit.tidl.logs import read_log

REAL = Path(__file__).parents[3] / "shared/artifacts/logs"
OFFLOAD = "Final number of subgraphs created are : {}, - Offloaded Nodes - {}, Total Nodes - {}\n"
DONE = "Subgraph Compiled Successfully\n"


@pytest.mark.skipif(not REAL.is_dir(), reason="needs real logs")
@pytest.mark.parametrize(
    ("name", "counts", "finished", "failure"),
    [
        ("pass-compile-yolox-onnx", (1, 263, 263), True, None),
        ("pass-compile-mobilenet-tflite", (1, 34, 34), True, None),
        ("pass-infer-pc-mobilenet-tflite", (1, 34, 34), False, None),
        ("harness-only-deeplab", (None, None, None), False, None),
        ("harness-only-midas", (None, None, None), False, None),
        ("fail-infer-board-hang", (1, 11, 12), False, None),
        ("fail-c7x-out-of-memory", (None, None, None), False, "170281740"),
    ],
)
def test_real_logs(name, counts, finished, failure):
    report = read_log((REAL / f"{name}.log").read_text(encoding="utf-8"))
    assert (report.subgraphs, report.offloaded_nodes, report.total_nodes) == counts
    assert report.compile_finished == finished
    assert [failure in text for text in report.failures] == ([True] if failure else [])


@pytest.mark.parametrize(
    "line",
    [
        "EP Error using ['TIDLCompilationProvider']",
        "WARNING: [TIDL_E_DATAFLOW_INFO_NULL] no plan",
        "**  0 WARNINGS  10 ERRORS  **",
        "3.1 s:  VX_ZONE_ERROR: [vxVerifyGraph:12] failed",
        OFFLOAD.format(1, 0, 0).strip(),
        "Config file size (37272 bytes) does not match size of sTIDL_IOBufDesc_t (37256 bytes)",
        "Network version - 0x20240401, Expected version - 0x20211201",
        "Couldn't open allowedNode.txt. Entire model will run on ARM without any delegation to TIDL",
        "TIDL_RT_OVX: ERROR: Verify OpenVX graph failed",
    ],
)
def test_a_failure_is_quoted_once_and_outweighs_success(line):
    report = read_log(f"{OFFLOAD.format(1, 5, 5)}\x1b[31m{line}\x1b[0m\r\n{line}\n{DONE}")
    assert [f'"{line}"' in failure for failure in report.failures] == [True]
    assert not report.compile_finished


def test_a_size_mismatch_is_explained_as_another_sdk():
    (failure,) = read_log("1.2 s: VX_ZONE_ERROR:[f:1] Size does not match size of sTIDL_IOBufDesc_t").failures
    assert "another SDK release" in failure


def test_no_errors_counted_does_not_outweigh_a_missing_memory_plan():
    report = read_log(f"WARNING: [TIDL_E_DATAFLOW_INFO_NULL]\n** 1 WARNINGS  0 ERRORS **\n{DONE}")
    assert ["Memory planning failed" in failure for failure in report.failures] == [True]


def test_a_compile_is_finished_only_when_every_subgraph_is():
    start = OFFLOAD.format(2, 5, 6) + "** ALL MODEL CHECK PASSED **\nSuccessful Memory Allocation\n" + DONE
    assert not read_log(start).compile_finished
    assert read_log(start + DONE).compile_finished
