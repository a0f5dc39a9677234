"""What TI's providers do when a session is made and run, faults included."""

import os
import resource
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from . import artifacts
from .deviations import requested
from .execute import real_outputs, run_layers, run_model
from .options import Options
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
    def __init__(self, model, given, record, sdk, fault):
        import onnx  # a board has none

        from .compiler import Compiler

        tools, self.folder = _folder(given, "tidl_tools_path"), _folder(given, "artifacts_folder")
        libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        for library in ("tidl_model_import_onnx.so", "libvx_tidl_rt.so"):
            if not any(Path(folder, library).exists() for folder in libraries):
                raise Rejected(f"{library}: cannot open shared object file: No such file or directory")
        if any(self.folder.iterdir()):
            raise Rejected(
                "artifacts_folder not empty" if sdk.startswith("8.") else "artifacts_folder is not empty"
            )
        try:
            self.options = Options(given, sdk)
        except ValueError as error:
            raise Rejected(error) from error
        self.record, self.fault, self.benchmark = record, fault, {}
        self.planned = fault != "no_memory_plan" and (tools / "ti_cnnperfsim.out").exists()
        model = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
        self.compiler = Compiler(model, self.options)
        nets, groups, total = self.compiler.float_nets, self.compiler.groups, len(self.compiler.graph.nodes)
        self.names = [self._name(number, net) for number, net in enumerate(nets)]

        self.temporary = self.folder / "tempDir"
        self.temporary.mkdir()
        (self.temporary / "runtimes_visualization.svg").write_text("<svg/>\n")
        (self.folder / "allowedNode.txt").write_text(artifacts.allowed_nodes(groups))
        (self.folder / "onnxrtMetaData.txt").write_text(artifacts.metadata(total, self.names, nets))
        log("Network not identified as Object Detection network")
        log(
            f"Final number of subgraphs created are : {len(groups)}, "
            f"- Offloaded Nodes - {sum(map(len, groups))}, Total Nodes - {total} "
        )

    def _name(self, number, net):
        if self.options.release.number < (10, 0):
            return "".join(net["outputs"]).replace("/", "_")
        return f"{self.options.network_name or self.compiler.graph.name or 'subgraph'}_{number}".replace(
            "/", "_"
        )

    def run(self, frame, floats):
        compiler = self.compiler
        if len(compiler.frames) < self.options.frames:
            compiler.add_frame(frame)
            for number, net in enumerate(compiler.float_nets):
                with (self.temporary / f"{self.names[number]}_calib_raw_data.bin").open("ab") as raw:
                    raw.writelines(
                        compiler.frames[-1][name].astype(np.float32).tobytes() for name in net["inputs"]
                    )
                if len(compiler.frames) == 1:
                    self._write(self.temporary, number, net, bits=32, planned=False)
            if len(compiler.frames) == self.options.frames:
                self._misbehave()
                self._finish()
        return {name: np.zeros_like(y) for name, y in floats.items()} if self.options.bits == 32 else floats

    def _misbehave(self):
        if self.fault == "crash":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.fault == "hang":
            child = subprocess.Popen([sys.executable, "-c", f"import time; time.sleep({HANG_SECONDS})"])
            self.record(child=child.pid)
            child.wait()

    def _finish(self):
        for number, (net, roundings) in enumerate(self.compiler.finish()):
            for folder in (self.temporary, self.folder):
                self._write(folder, number, net, self.options.bits, self.planned and self.options.bits != 32)
            stem = f"{self.temporary / self.names[number]}_tidl_net.bin"
            Path(f"{stem}.layer_info.txt").write_text(artifacts.layer_info(net))
            if requested().parameter_log:
                Path(f"{stem}_paramDebug.csv").write_text(artifacts.param_debug(net, roundings))
            log(
                "Subgraph Compiled Successfully"
                if self.planned
                else "WARNING: Skipping Performance Simulation"
            )

    def _write(self, folder, number, net, bits, planned):
        steps = self.compiler.steps if number == 0 else None
        stem = folder / self.names[number]
        Path(f"{stem}_tidl_net.bin").write_bytes(artifacts.net_bin(net, steps, self.options, bits, planned))
        Path(f"{stem}_tidl_io_1.bin").write_bytes(
            artifacts.io_bin(net, self.compiler.graph, self.options.release)
        )


class Inference:
    def __init__(self, options, sdk, fault):
        folder = _folder(options, "artifacts_folder")
        self.release, self.fault, self.options = RELEASES[sdk], fault, options
        self.names, self.benchmark, self.broken = [], {}, fault == "vx_error"
        if not (folder / "allowedNode.txt").exists():
            log("WARNING: Could not open allowedNode.txt. Entire model will run on ARM")
            return
        lines = (folder / "onnxrtMetaData.txt").read_text().splitlines()
        self.names = [line.partition("=")[2] for line in lines if ":subGraphName=" in line]
        log("     0.1 s:  VX_ZONE_ERROR:Enabled")
        self.files = [self._load(folder, name) for name in self.names]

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
        net, steps = artifacts.read_net_bin(data)
        self.broken |= plan == 0 and "scales" in net  # a float net needs no plan
        return net, steps

    def run(self, frame, floats):
        if self.fault == "silent_board":
            time.sleep(HANG_SECONDS)
        self.benchmark = {f"ddr:{way}_{end}": 0 for way in ("read", "write") for end in ("start", "end")}
        self.benchmark["ts:run_start"] = time.monotonic_ns()
        tensors = run_model(self.files[0][1], self._run_subgraph, frame) if self.names else floats
        self.benchmark["ts:run_end"] = time.monotonic_ns()
        keeps_rank = os.environ.get("TIDL_RT_ONNX_VARDIM", str(int(self.release.number >= (11, 2)))) == "1"
        if self.names and not keeps_rank and self.release.number >= (9, 0):
            for name in (name for net, _ in self.files for name in net["outputs"]):
                first, *rest = tensors[name].shape
                tensors[name] = tensors[name].reshape(first, *[1] * (5 - len(rest)), *rest)
        return tensors

    def _run_subgraph(self, number, tensors):
        def stamp(*events):
            for event in events:
                self.benchmark[f"ts:subgraph_{self.names[number]}_{event}"] = time.monotonic_ns()

        stamp("copy_in_start", "copy_in_end", "proc_start")
        net = self.files[number][0]
        layers = run_layers(net, tensors)
        write_traces(net, layers, self.names[number], self.options, self.release.number)
        results = real_outputs(net, layers)
        stamp("proc_end", "copy_out_start", "copy_out_end")
        if self.broken:
            log("     0.2 s:  VX_ZONE_ERROR:[vxVerifyGraph:2109] Graph verify failed")
        if self.broken or self.fault == "zeros":
            return {name: np.zeros_like(y) for name, y in results.items()}
        return results
