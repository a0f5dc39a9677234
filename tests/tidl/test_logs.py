import re
import runpy
from pathlib import Path

import pytest

from edgekit.resources import asset
from edgekit.tidl.artifacts.logs import failures_in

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
        "===== Subgraph Compiled with   2 Warnings and  10 Errors =====",
        "[TIDL Import]  FATAL ERROR: Reading prototext file failed -- [a.cpp, 1]",
        "[TIDL Import]  ERROR: TIDL TOOLS version 11_02_17_00 is not supported by ONNX version 1.15.0.",
        "TIDLRT_invoke failed...freeing memory",
        "ERROR: Running TIDL graph ... Failed !!!",
        "TIDL_RT_OVX: VX_EVENT_NODE_ERROR caught.",
        "TIDL_RT_OVX: Unable to allocate memory for inArgs! 24 bytes",
        "3.1 s:  VX_ZONE_ERROR: [tivxQueueGet:380] queue is not valid",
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


@pytest.mark.parametrize(
    "line",
    [
        "===== Subgraph Compiled with  10 Warnings and   0 Errors =====",
        "3.1 s:  VX_ZONE_ERROR: [tivxQueueGet:401] no elements found in queue",
        "TIDL_RT_OVX: Ran TIDL graph ... Done.",
        "TIDL_RT_OVX: input 0 name MISMATCH: x_original != x",
        "TIDL_RT_OVX: Unable to free input buffer handle! input buffer[0] not released!",
        "Could not get DDR stats. appRemoteServiceRun failed with status = -1",
    ],
)
def test_a_line_of_a_good_run_is_no_failure_here_or_in_the_application(line):
    assert failures_in(line) == []
    assert not re.search(runpy.run_path(str(asset("board/infer.py")))["LOGGED_ERROR"], line)


def test_an_importers_error_explains_a_failure_but_is_none():
    error = "[TIDL Import] [PARSER] ERROR: Unsupported tensor_bits -- [a.cpp, 1]\n"
    assert failures_in(error + DONE) == []
    fallback, reason = failures_in(error + "EP Error")
    assert ("fell back" in fallback, "Unsupported tensor_bits" in reason) == (True, True)
