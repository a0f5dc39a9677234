from pathlib import Path

import pytest

from edgekit.tidl.logs import failures_in

REAL = Path(__file__).parents[3] / "shared/artifacts/logs"
OFFLOAD = "Final number of subgraphs created are : {}, - Offloaded Nodes - {}, Total Nodes - {}\n"
DONE = "Subgraph Compiled Successfully\n"


@pytest.mark.skipif(not REAL.is_dir(), reason="needs real logs")
@pytest.mark.parametrize(
    ("name", "failure"),
    [
        ("pass-compile-yolox-onnx", None),
        ("pass-compile-mobilenet-tflite", None),
        ("pass-infer-pc-mobilenet-tflite", None),
        ("harness-only-deeplab", None),
        ("harness-only-midas", None),
        ("fail-infer-board-hang", None),
        ("fail-c7x-out-of-memory", "170281740"),
    ],
)
def test_real_logs(name, failure):
    failures = failures_in((REAL / f"{name}.log").read_text(encoding="utf-8"))
    assert [failure in text for text in failures] == ([True] if failure else [])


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
    failures = failures_in(f"{OFFLOAD.format(1, 5, 5)}\x1b[31m{line}\x1b[0m\r\n{line}\n{DONE}")
    assert [f'"{line}"' in failure for failure in failures] == [True]


def test_a_size_mismatch_is_explained_as_another_sdk():
    (failure,) = failures_in("1.2 s: VX_ZONE_ERROR:[f:1] Size does not match size of sTIDL_IOBufDesc_t")
    assert "another SDK release" in failure


def test_no_errors_counted_does_not_outweigh_a_missing_memory_plan():
    failures = failures_in(f"WARNING: [TIDL_E_DATAFLOW_INFO_NULL]\n** 1 WARNINGS  0 ERRORS **\n{DONE}")
    assert ["Memory planning failed" in failure for failure in failures] == [True]
