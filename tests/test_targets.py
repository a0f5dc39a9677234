import pytest

from edgekit import InputError
from edgekit.targets import SDKS, find_sdk
from edgekit.tidl.options import UserOptions
from edgekit.toolchain.installation import tools_urls, wheel_url


@pytest.mark.parametrize(
    ("name", "release", "net_version", "io_size", "onnxruntime"),
    [
        ("09_02_09_00", "9.2", 0x20240401, 93976, "1.14"),
        ("09_02_00", "9.2", 0x20240401, 93976, "1.14"),
        ("11_00_06_00", "11.0", 0x20250429, 94616, "1.15"),
        ("11.0.8.0", "11.0", 0x20250630, 94616, "1.15"),
        ("11_02_12_00", "11.2", 0x20260423, None, "1.15"),
        ("11_02_16_00", "11.2.1", None, None, "1.23"),
        ("11_02_13_00", "11.2", None, None, "1.23"),
        ("11_02_17_00", "11.2", None, None, "1.23"),
        ("10_01_03_00", "10.1", 0x20241120, 94616, "1.15"),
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
        ("08_02_00_05", "download/08_02_00_01-rc1/tidl", "-rc1/onnxruntime_tidl-1.7.0-"),
        ("08_06_00_03", "08_06_00_00/TIDL_TOOLS/AM68PA/", "08_06_00_00/OSRT_TOOLS/"),
        ("9.1", "09_01_00_00/TIDL_TOOLS/AM68PA/", "09_01_00_00/OSRT_TOOLS/"),
        ("10_00_07_00", "10_00_07_00/TIDL_TOOLS/AM68PA/", "onnxruntime_tidl-1.14.0+10000005-cp310-"),
        ("11.1", "11_01_06_00/TIDL_TOOLS/AM68PA/", "onnxruntime_tidl-1.15.0-cp310-"),
        ("11.2", "11_02_04_00/TIDL_TOOLS/J721E/", "onnxruntime_tidl-1.15.0-cp310-"),
        ("11.2.1", "11_02_16_00/TIDL_TOOLS/J721E/", "onnxruntime_tidl-1.23.0-cp310-"),
        ("10.0", "10_00_02_00/TIDL_TOOLS/AM68PA/", "onnxruntime_tidl-1.14.0+10000005-cp310-"),
        ("11_02_14_00", "11_02_14_00/TIDL_TOOLS/J721E/", "onnxruntime_tidl-1.23.0-cp310-"),
    ],
)
def test_downloads_are_where_tis_setup_scripts_find_them(name, tools, wheel):
    assert tools in tools_urls(find_sdk(name))[0]
    assert wheel in wheel_url(find_sdk(name))


@pytest.mark.parametrize(
    ("names", "tools"),
    [
        (("11.2.1", "11_02_01", "11.02.01", "11.02.01.03", "11_02_01_03"), "11_02_16_00"),
        (("11.2", "11.2.0", "11_02_00", "11.02.00.04"), "11_02_04_00"),
        (("10.1", "10.01.00.04", "10_01_00_02"), "10_01_00_02"),
        (("09_01_00_05",), "09_01_00_05"),
    ],
)
def test_an_sdks_own_number_leads_to_its_tools(names, tools):
    assert {find_sdk(name).tools_tag for name in names} == {tools}


@pytest.mark.parametrize("name", ["11.2.2", "11_02_16", "11.3", "12_00_00_00", "11.2.1-rc1", ""])
def test_an_unknown_sdk_is_refused_with_the_choices(name):
    with pytest.raises(InputError, match=r"11\.2, 11\.2\.1, or a patch tag"):
        find_sdk(name)


@pytest.mark.parametrize(
    ("name", "firmware"),
    [
        ("09_02_07_00", "09_02_07_00"),
        ("10_00_07_00", "10_00_04_00"),
        ("10_01_04_00", "10_01_04_00"),
        ("10_00_02_00", None),
        ("11_02_17_00", None),
    ],
)
def test_patched_firmware_is_named_where_the_tools_assume_the_first(name, firmware):
    key = "advanced_options:c7x_firmware_version"
    assert UserOptions.of({}, find_sdk(name)).values.get(key) == firmware
    assert UserOptions.of({key: "mine"}, find_sdk(name)).values[key] == "mine"


@pytest.mark.parametrize(
    ("name", "options", "warning"),
    [
        ("11_02_12_00", {}, "J722S only"),
        ("11.2", {"advanced_options:partial_init_during_compile": True}, "emulator cannot run"),
        ("11.2", {"advanced_options:partial_init_during_compile": False}, None),
        ("8.2", {"deny_list:layer_type": "Conv"}, "not sent to 8.2"),
        ("8.6", {"deny_list:layer_type": "Conv"}, None),
    ],
)
def test_what_will_not_work_is_warned_of(name, options, warning):
    warnings = UserOptions.of(options, find_sdk(name)).warnings
    assert [warning in text for text in warnings] == ([True] if warning else [])


def test_the_file_of_ranges_is_edgekits_own():
    with pytest.raises(InputError, match="pin every range"):
        UserOptions.of({"advanced_options:quant_params_proto_path": "mine.prototxt"}, find_sdk("11.2"))
