import pytest

from edgekit.runtime.downloads import tools_urls, wheel_url
from edgekit.targets import SDKS, find_sdk


@pytest.mark.parametrize(
    ("name", "release", "net_version", "io_size", "onnxruntime"),
    [
        ("09_02_09_00", "9.2", 0x20240401, 93976, "1.14"),
        ("09_02_00", "9.2", 0x20240401, 93976, "1.14"),
        ("11_00_06_00", "11.0", 0x20250429, 94616, "1.15"),
        ("11.0.8.0", "11.0", 0x20250630, 94616, "1.15"),
        ("11_02_12_00", "11.2", 0x20260423, None, "1.15"),
        ("11_02_16_00", "11.2", None, None, "1.23"),
    ],
)
def test_a_patch_tag_has_its_own_format(name, release, net_version, io_size, onnxruntime):
    sdk = find_sdk(name)
    assert (sdk.name, sdk.net_version, sdk.io_size, sdk.onnxruntime) == (
        release,
        net_version,
        io_size,
        onnxruntime,
    )
    assert find_sdk(sdk.label) == sdk


def test_each_default_tag_leads_to_its_release():
    assert [find_sdk(sdk.tools_tag).release for sdk in SDKS] == [sdk.release for sdk in SDKS]


@pytest.mark.parametrize(
    ("name", "tools", "wheel"),
    [
        ("8.2", "download/08_02_00_01-rc1/tidl", "-rc1/onnxruntime_tidl-1.7.0-cp36-cp36m-"),
        ("8.6", "08_06_00_00/TIDL_TOOLS/AM68PA/", "UBUNTU_18_04/onnxruntime_tidl-1.7.0-cp36-cp36m-"),
        ("9.0", "09_00_00_01/TIDL_TOOLS/AM68PA/", "UBUNTU_22_04/onnxruntime_tidl-1.7.0-cp310-cp310-"),
        ("10.0", "10_00_02_00/TIDL_TOOLS/AM68PA/", "onnxruntime_tidl-1.14.0+10000005-cp310-"),
        ("11_02_14_00", "11_02_14_00/TIDL_TOOLS/J721E/", "onnxruntime_tidl-1.23.0-cp310-"),
    ],
)
def test_downloads_are_where_tis_setup_scripts_find_them(name, tools, wheel):
    assert tools in tools_urls(find_sdk(name))[0]
    assert wheel in wheel_url(find_sdk(name))
