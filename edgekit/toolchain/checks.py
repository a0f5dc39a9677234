"""Finds all that would keep TI's tools from working, which would else show as a loader error or a crash."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgekit.errors import EnvironmentFault, InputError, SetupCheck
from edgekit.remote import COMPILER
from edgekit.targets import Sdk, find_sdk
from edgekit.toolchain.installation import ELSEWHERE, TOOLS_VARIABLE, Installation, tools_urls, wheel_url

_PROBE_SECONDS = 120
_LIBRARIES = "tidl_model_import_onnx.so libvx_tidl_rt.so"
_PROGRAMS = "PC_dsp_test_dl_algo.out ti_cnnperfsim.out"
_PROVIDER = "libtidl_onnxrt_EP.so"  # for the emulator
_LINK = "libvx_tidl_rt.so.1.0"  # TI's libraries ask for it, and TI's setup script makes it
# It needs no Python, which may be the very thing that is wrong. Each line is `@key value`.
_SURVEY = f"""
say() {{ printf '\\n@%s %s\\n' "$1" "$2"; }}
tools=${{1:-${{{TOOLS_VARIABLE}:-$HOME/tidl_tools}}}} python=$2
case $tools in "~" | "~/"*) tools=$HOME${{tools#?}};; esac
case $python in "~/"*) python=$HOME${{python#?}};; esac
say tools "$tools"; say python "$python"; say machine "$(uname -sm)"
say python_version "$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')"
grep -qw avx /proc/cpuinfo && say avx yes
cd "$tools" || exit 0
say folder "$PWD"
for name in {_LIBRARIES} {_PROGRAMS}; do [ -f "$name" ] || say missing "$name"; done
for name in {_PROGRAMS}; do
    if [ -f "$name" ] && [ ! -x "$name" ]; then say locked "$name"; fi
done
for name in {_LIBRARIES} {_PROVIDER} {_PROGRAMS}; do
    LD_LIBRARY_PATH=".:$LD_LIBRARY_PATH" ldd "./$name" |
        sed -n 's/^[[:space:]]*\\(.*\\) => not found/@unresolved \\1/p'
done
say branch "$(sed -n 's/^BRANCH=//p' version.txt)"
say device "$(sed -n 's/^DEVICE_NAME *= *//p' device_config.cfg)"
"""


@dataclass(frozen=True)
class Examination:
    installation: Installation  # with its paths in full
    checks: tuple[SetupCheck, ...]
    versions: dict[str, str]


class _Survey:
    def __init__(self, installation: Installation) -> None:
        command = ["sh", "-c", _SURVEY, "edgekit", installation.tools, installation.python]
        self._text = installation.host.run(command).output

    def all(self, key: str) -> list[str]:
        return list(dict.fromkeys(re.findall(rf"^@{key} (.*)$", self._text, re.MULTILINE)))

    def __getitem__(self, key: str) -> str:
        return next(iter(self.all(key)), "")


def examine(given: Installation, sdk: Sdk) -> Examination:
    survey = _Survey(given)
    found = replace(given, tools=survey["folder"] or survey["tools"], python=survey["python"] or given.python)
    tools = _named_release(survey["branch"])
    versions = {"tidl_tools": tools.tools_tag} if tools else {}
    checks = (
        _check_processor(found.host.name, survey),
        *_check_folder(found, survey, sdk),
        *_check_release(tools, sdk),
        *_check_python(found, survey["python_version"], sdk, versions),
    )
    return Examination(found, checks, versions)


def _check_processor(host: str, survey: _Survey) -> SetupCheck:
    if survey["machine"] != "Linux x86_64":
        return SetupCheck(
            f"TI's tools run only on x86-64 Linux, and {host} is {survey['machine'] or 'something else'}.",
            f"Compile on such a machine, with {ELSEWHERE}.",
        )
    if not survey["avx"]:
        return SetupCheck(
            f"The processor of {host} has no AVX, without which TI's tools crash.",
            "Pass AVX through to the virtual machine, or compile on a server with --toolchain ssh://HOST.",
        )
    return SetupCheck(f"The processor of {host} is x86-64 with AVX.")


def _check_folder(found: Installation, survey: _Survey, sdk: Sdk) -> Iterator[SetupCheck]:
    where = f"{found.tools} on {found.host.name}"
    fetch = (
        f"Unpack {tools_urls(sdk)[0]} and name its tidl_tools folder, with {TOOLS_VARIABLE}, "
        "--toolchain FOLDER or --toolchain ssh://HOST/FOLDER. To go without, pass --toolchain none."
    )
    if not survey["folder"]:
        yield SetupCheck(f"The tools' path {where} is not a folder.", fetch)
    elif missing := survey.all("missing"):
        yield SetupCheck(f"The tools folder {where} lacks {', '.join(missing)}.", fetch)
    else:
        yield SetupCheck(f"TI's tools are in {where}.")
    if locked := survey.all("locked"):
        yield SetupCheck(f"{', '.join(locked)} in {where} cannot be executed.", "Allow it with `chmod +x`.")
    if _LINK in survey.all("unresolved"):
        yield SetupCheck(
            f"{where} lacks the link {_LINK}.", f"In that folder, run `ln -s libvx_tidl_rt.so {_LINK}`."
        )
    if unresolved := [name for name in survey.all("unresolved") if name != _LINK]:
        yield SetupCheck(
            f"TI's tools need {', '.join(unresolved)}, which {found.host.name} lacks.",
            "Install the packages that hold them, or use --toolchain docker.",
        )
    if (device := re.match(r"\d+", survey["device"])) and int(device[0]) & 0xFF:
        yield SetupCheck(f"The tools in {where} are for TIDL's device {device[0]}; the TDA4VM is 0.", fetch)


def _named_release(branch: str) -> Sdk | None:
    """Newer tools name their release in version.txt, as REL.TIDL.11.02.17.00."""
    tag = re.search(r"\d\d(\.\d\d){3}", branch)
    try:
        return find_sdk(tag[0]) if tag else None
    except InputError:
        return None  # `verify` still compares what they write with --sdk


def _check_release(tools: Sdk | None, sdk: Sdk) -> Iterator[SetupCheck]:
    if tools and sdk.reads(tools):
        yield SetupCheck(f"The tools are of release {tools.tools_tag}, which suits SDK {sdk.label}.")
    elif tools:
        yield SetupCheck(
            f"The tools are of release {tools.tools_tag}, and SDK {sdk.label} needs {sdk.tools_tag}.",
            f"Use {tools_urls(sdk)[0]}, or pass --sdk {tools.tools_tag} if the board has that firmware.",
        )


def _check_python(
    found: Installation, version: str, sdk: Sdk, versions: dict[str, str]
) -> Iterator[SetupCheck]:
    """Adds what it learns to `versions`."""
    where = f"{found.python} on {found.host.name}"
    choose = (
        f"Make an environment with Python {sdk.python}, and name its interpreter with --toolchain-python."
    )
    install = f'In an environment of its own, run `pip install "numpy<2" {wheel_url(sdk)}`.'
    if not version:
        yield SetupCheck(f"Cannot run {where} as Python.", f"{choose} {install}")
        return
    try:
        with found.runner() as runner, runner.process.limit(_PROBE_SECONDS):
            probe = runner.ask({"verb": "probe"}).fields
        versions.update(probe["versions"])
        runtime = f"{where} has onnxruntime {versions['onnxruntime']}"
        fault = None
        if COMPILER not in probe["providers"]:
            fault = f"{runtime} without {COMPILER}: it offers only {', '.join(probe['providers'])}."
    except EnvironmentFault as error:
        fault = error.cause
    if fault:
        if version != sdk.python:
            yield SetupCheck(
                f"{where} is Python {version}; TI's wheel for SDK {sdk.label} needs {sdk.python}.", choose
            )
        yield SetupCheck(fault, f"{install} Name that Python with --toolchain-python.")
    elif versions["onnxruntime"].split(".")[:2] != sdk.onnxruntime.split("."):
        yield SetupCheck(
            f"{runtime}, of another release: SDK {sdk.label} has {sdk.onnxruntime}.",
            f"Pass the board's release or patch tag as --sdk, or else install that SDK's wheel. {install}",
        )
    else:
        yield SetupCheck(f"{runtime} with {COMPILER}.")
