"""What TI's providers do when a session is made and run, faults included."""

import io
import json
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from . import artifacts
from .deviations import requested
from .releases import RELEASES
from .traces import write_traces

HANG_SECONDS = 600  # past any test's time limit, yet nothing lingers for good


class Rejected(Exception):
    """onnxruntime answers this by falling back to the CPU."""


def log(line):
    """Write as native code does, past sys.stdout."""
    os.write(1, f"{line}\n".encode())


def _folder(options, key):
    if not os.path.isdir(options.get(key, "")):
        raise Rejected(f"{key} is not a directory")
    return Path(options[key])


class Compilation:
    def __init__(self, model, options, record, sdk, fault, importer):
        tools, self.folder = _folder(options, "tidl_tools_path"), _folder(options, "artifacts_folder")
        libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        for library in ("tidl_model_import_onnx.so", "libvx_tidl_rt.so"):
            if not any(Path(folder, library).exists() for folder in libraries):
                raise Rejected(f"{library}: cannot open shared object file: No such file or directory")
        if any(self.folder.iterdir()):
            raise Rejected(
                "artifacts_folder not empty" if sdk.startswith("8.") else "artifacts_folder is not empty"
            )
        if options.get("tensor_bits", "8") not in ("8", "16", "32"):
            raise Rejected(f"unsupported tensor_bits {options['tensor_bits']}")
        self.model, self.options, self.sdk, self.importer = model, options, sdk, importer
        self.record, self.fault, self.benchmark, self.frames = record, fault, {}, []
        self.planned = fault != "no_memory_plan" and (tools / "ti_cnnperfsim.out").exists()
        self.temporary = self.folder / "tempDir"
        self.temporary.mkdir()
        log("Network not identified as Object Detection network")

    def run(self, frame, floats):
        self.frames.append(frame)
        if len(self.frames) == int(self.options.get("advanced_options:calibration_frames", 20)):
            self._misbehave()
            self._finish(*self._import())
        return floats

    def _misbehave(self):
        if self.fault == "crash":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.fault == "hang":
            child = subprocess.Popen([sys.executable, "-c", f"import time; time.sleep({HANG_SECONDS})"])
            self.record(child=child.pid)
            child.wait()

    def _import(self):
        ranges = Path(self.options.get("advanced_options:quant_params_proto_path", ""))
        job = {
            "model": b64encode(Path(self.model).read_bytes()).decode(),
            "inputs": list(self.frames[0]),
            "options": self.options,
            "ranges": ranges.read_text() if ranges.is_file() else None,
            "sdk": self.sdk,
            "deviations": asdict(requested()),
        }
        stacks = io.BytesIO()
        np.savez(stacks, *(np.stack([frame[name] for frame in self.frames]) for name in job["inputs"]))
        with socket.create_connection(("127.0.0.1", self.importer)) as link, link.makefile("rb") as reply:
            link.sendall(json.dumps(job).encode() + b"\n" + stacks.getvalue())
            link.shutdown(socket.SHUT_WR)
            found = json.loads(reply.readline())
            if "error" in found:
                raise RuntimeError(found["error"])
            return found["nodes"], found["nets"], reply.read()

    def _finish(self, total, nets, program):
        release = RELEASES[self.sdk]
        for number, net in enumerate(nets):
            old_name = "".join(net["outputs"]).replace("/", "_")
            net["name"] = old_name if release.number < (10, 0) else f"subgraph_{number}"
            body = artifacts.net_bin(net, b"" if number else program, self.options, release, self.planned)
            (self.folder / f"{net['name']}_tidl_net.bin").write_bytes(body)
            (self.folder / f"{net['name']}_tidl_io_1.bin").write_bytes(artifacts.io_bin(net, release.io_size))
            stem = f"{self.temporary / net['name']}_tidl_net.bin"
            Path(f"{stem}.layer_info.txt").write_text(artifacts.layer_info(net))
            if requested().parameter_log:
                Path(f"{stem}_paramDebug.csv").write_text(artifacts.param_debug(net))
            log(
                "Subgraph Compiled Successfully"
                if self.planned
                else "WARNING: Skipping Performance Simulation"
            )
        (self.folder / "allowedNode.txt").write_text(artifacts.allowed_nodes(nets))
        (self.folder / "onnxrtMetaData.txt").write_text(artifacts.metadata(total, nets))
        offloaded = sum(len(net["nodes"]) for net in nets)
        log(
            f"Final number of subgraphs created are : {len(nets)}, "
            f"- Offloaded Nodes - {offloaded}, Total Nodes - {total} "
        )
        if (
            ranges := self.options.get("advanced_options:quant_params_proto_path")
        ) and requested().lists_layers:
            with suppress(PermissionError):  # TIDL too goes on where it cannot write
                Path(ranges).write_text(artifacts.ranges(nets))


class Inference:
    def __init__(self, options, stock, sdk, fault):
        folder = _folder(options, "artifacts_folder")
        self.release, self.fault, self.options = RELEASES[sdk], fault, options
        self.names, self.benchmark, self.broken = [], {}, fault == "vx_error"
        if not (folder / "allowedNode.txt").exists():
            log("WARNING: Could not open allowedNode.txt. Entire model will run on ARM")
            return
        lines = (folder / "onnxrtMetaData.txt").read_text().splitlines()
        self.names = [line.partition("=")[2] for line in lines if ":subGraphName=" in line]
        log("     0.1 s:  VX_ZONE_ERROR:Enabled")
        if self.names:
            self.nets, programs = zip(*(self._load(folder, name) for name in self.names), strict=True)
            self.program = stock(programs[0])

    def _load(self, folder, name):
        net, description = folder / f"{name}_tidl_net.bin", folder / f"{name}_tidl_io_1.bin"
        if not (net.exists() and description.exists()):
            log(f"TIDL_RT_OVX: ERROR: Unable to open network file {net}")
            raise RuntimeError("Create state function failed. Return value:-1")
        data = net.read_bytes()
        version, plan = struct.unpack_from("<i60xi", data)
        if description.stat().st_size != self.release.io_size:
            log("TIDL_RT_OVX: ERROR: Config file size does not match size of sTIDL_IOBufDesc_t")
            raise RuntimeError("Create state function failed. Return value:-1")
        if version != self.release.net_version:
            log(f"Network version - 0x{version:08X}, Expected version - 0x{self.release.net_version:08X}")
            self.broken = True
        self.broken |= plan == 0
        return artifacts.read_net_bin(data)

    def run(self, frame, floats):
        if self.fault == "silent_board":
            time.sleep(HANG_SECONDS)
        self.benchmark = {f"ddr:{way}_{end}": 0 for way in ("read", "write") for end in ("start", "end")}
        self.benchmark["ts:run_start"] = time.monotonic_ns()
        tensors = self._run_program(frame) if self.names else floats
        self.benchmark["ts:run_end"] = time.monotonic_ns()
        keeps_rank = os.environ.get("TIDL_RT_ONNX_VARDIM", str(int(self.release.number >= (11, 2)))) == "1"
        if self.names and not keeps_rank and self.release.number >= (9, 0):
            for name in (name for net in self.nets for name in net["outputs"]):
                first, *rest = tensors[name].shape
                tensors[name] = tensors[name].reshape(first, *[1] * (5 - len(rest)), *rest)
        return tensors

    def _run_program(self, frame):
        names = [output.name for output in self.program.get_outputs()]
        tensors = dict(zip(names, self.program.run(names, frame), strict=True))
        for net in self.nets:
            for event in (
                f"{span}_{end}" for span in ("copy_in", "proc", "copy_out") for end in ("start", "end")
            ):
                self.benchmark[f"ts:subgraph_{net['name']}_{event}"] = time.monotonic_ns()
            write_traces(net, tensors, self.options, self.release.number)
        if self.broken:
            log("     0.2 s:  VX_ZONE_ERROR:[vxVerifyGraph:2109] Graph verify failed")
        if self.broken or self.fault == "zeros":
            return {name: np.zeros_like(y) for name, y in tensors.items()}
        return tensors
