"""The one file that talks to TI's onnxruntime: probe, compile, infer, trace, profile.

It runs wherever that runtime is, so it needs only numpy and onnxruntime and keeps to Python 3.6.

A message is one line, MARK then JSON, followed by the bytes of the arrays that it lists. The first
message on stdin is the job, and each later one is a frame. Every message gets one reply on stdout.
Whatever else is printed, by Python or by native code, goes to stderr.
"""

import glob
import json
import os
import platform
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, Callable, Dict, Iterator, List, Optional, Set, Tuple

MARK = b"@edgekit "
CPU = "CPUExecutionProvider"
TIDL = "TIDLExecutionProvider"
PLAIN_TENSOR = re.compile(r"tensor\((float|float16|double|bool|u?int(8|16|32|64))\)")
BATCH_SECONDS = 1.0  # so that a slow model is not taken for a hung one
Table = Dict[str, Any]


class Link:
    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self.source, self.sink = source, sink

    def receive(self) -> Optional[Tuple[Table, Table]]:
        """The next message and its arrays, or None when there are no more."""
        line = self.source.readline()
        if not line:
            return None
        message = json.loads(line[len(MARK) :].decode())
        return message, {spec["name"]: self._array(spec) for spec in message["arrays"]}

    def frames(self) -> Iterator[Table]:
        return (arrays for _, arrays in iter(self.receive, None))

    def reply(self, message: Table, arrays: Optional[Table] = None) -> None:
        arrays = arrays or {}
        specs = [
            {"name": name, "dtype": array.dtype.str, "shape": array.shape, "bytes": array.nbytes}
            for name, array in arrays.items()
        ]
        self.sink.write(MARK + json.dumps(dict(message, arrays=specs)).encode() + b"\n")
        for array in arrays.values():
            self.sink.write(array.tobytes())
        self.sink.flush()

    def _array(self, spec: Table) -> Any:
        import numpy

        return numpy.frombuffer(bytearray(self.source.read(spec["bytes"])), spec["dtype"]).reshape(
            spec["shape"]
        )


def probe(job: Table, link: Link) -> None:
    import numpy
    import onnxruntime

    versions = {
        "python": platform.python_version(),
        "numpy": numpy.__version__,
        "onnxruntime": onnxruntime.__version__,
    }
    link.reply({"versions": versions, "providers": onnxruntime.get_available_providers()})


def compile_model(job: Table, link: Link) -> None:
    job["options"].update({key: unwritable_file(text) for key, text in job["unwritable"].items()})
    session = open_session(job, link)
    for frame in link.frames():
        session.run(None, frame)
        link.reply({})


def unwritable_file(text: str) -> str:
    """TIDL overwrites its file of ranges after the first subgraph, and permissions do not stop root."""
    import fcntl

    file = os.memfd_create("edgekit", os.MFD_ALLOW_SEALING)
    os.write(file, text.encode())
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_WRITE)
    return "/proc/{}/fd/{}".format(os.getpid(), file)


def infer(job: Table, link: Link) -> None:
    session = open_session(job, link)
    names = [output.name for output in session.get_outputs()]
    for index, frame in enumerate(link.frames()):
        if index == 0:
            session.run(names, frame)  # warm-up
        outputs, timing = timed(job, session, partial(session.run, names, frame))
        link.reply(timing, dict(zip(names, outputs)))


def timed(job: Table, session: Any, run: Callable[[], Any]) -> Tuple[Any, Table]:
    start = time.perf_counter()
    outputs = run()
    seconds = time.perf_counter() - start
    spans = session.get_TI_benchmark_data() if job["provider"] == TIDL else {}
    return outputs, {"seconds": seconds, "spans": {key: int(value) for key, value in spans.items()}}


def profile(job: Table, link: Link) -> None:
    """Run each frame up to `count` times, and reply with every run's time and the last one's outputs.

    A message without a count ends onnxruntime's profiler, and gets its events.
    """
    with tempfile.TemporaryDirectory() as scratch:
        session = open_session(job, link, os.path.join(scratch, "events") if job["profiler"] else None)
        for message, frame in iter(link.receive, None):
            if "count" in message:
                link.reply(*repeat(job, session, frame, message))
            else:
                link.reply({"events": read_events(session.end_profiling())})


def repeat(job: Table, session: Any, frame: Table, message: Table) -> Tuple[Table, Table]:
    specs = session.get_outputs()
    # TI's provider is timed as applications call it, and measures its own copies.
    binding: Any = None if job["provider"] == TIDL else bind(job, session, frame, message["types"])
    run = partial(session.run_with_iobinding, binding) if binding else partial(session.run, None, frame)
    resizable = [spec.name for spec in specs if binding and set(map(type, spec.shape)) != {int}]
    runs: List[Table] = []
    deadline = time.monotonic() + BATCH_SECONDS
    while not runs or (len(runs) < message["count"] and time.monotonic() < deadline):
        for name in resizable:  # a binding would hold it to the size of the last run
            binding.bind_output(name, *job["device"])
        outputs, timing = timed(job, session, run)
        runs.append(timing)
    if not all(PLAIN_TENSOR.fullmatch(spec.type) for spec in specs):
        return {"runs": runs}, {}
    outputs = binding.copy_outputs_to_cpu() if binding else outputs
    return {"runs": runs}, {spec.name: array for spec, array in zip(specs, outputs)}


def bind(job: Table, session: Any, frame: Table, types: Dict[str, int]) -> Any:
    """Inputs go to their device now, and outputs stay there. `types` has those that numpy lacks."""
    import onnxruntime

    binding = session.io_binding()
    for name, array in frame.items():
        if name in types:
            value = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, types[name])
            binding.bind_ortvalue_input(name, value)
        else:
            binding.bind_cpu_input(name, array)
    for spec in session.get_outputs():
        binding.bind_output(spec.name, *job["device"])
    return binding


def read_events(path: str) -> List[Tuple[str, str, str, int, int]]:
    """Each node's and each run's name, operator, provider, start and microseconds, as they ended."""
    with open(path, encoding="utf-8", errors="replace") as file:
        events = json.load(file, strict=False)
    return [
        (e["name"], e["args"].get("op_name", ""), e["args"].get("provider", ""), e["ts"], e["dur"])
        for e in events
        if (e["cat"], e["name"]) == ("Session", "model_run")
        or (e["cat"] == "Node" and e["name"].endswith("_kernel_time"))
    ]


def trace(job: Table, link: Link) -> None:
    """Reply to each frame with its layers' traces, named by what follows the base name."""
    import fcntl

    import numpy

    # Up to release 11_02_04 the option is ignored and all runs write to /tmp, so ours take turns.
    bases = [os.path.abspath("trace"), "/tmp/tidl_trace"]
    job["options"]["advanced_options:trace_base_name"] = bases[0]
    fcntl.flock(os.open("/tmp", os.O_RDONLY), fcntl.LOCK_EX)
    session = open_session(job, link)
    for frame in link.frames():
        earlier, traces = own_files(bases), {}
        session.run(None, frame)
        for base, path, _ in own_files(bases) - earlier:
            if path.endswith("_float.bin"):
                traces[path[len(base) :]] = numpy.fromfile(path, numpy.float32)
            os.remove(path)
        link.reply({}, traces)


def own_files(bases: List[str]) -> Set[Tuple[str, str, int]]:
    """This user's files whose paths start with a base, each with that base and its time."""
    paths = ((base, path) for base in bases for path in glob.glob(glob.escape(base) + "*"))
    files = ((base, path, os.lstat(path)) for base, path in paths if os.path.isfile(path))
    return {(base, path, stat.st_mtime_ns) for base, path, stat in files if stat.st_uid == os.getuid()}


@contextmanager
def dsp_log(logger: Optional[str]) -> Iterator[None]:
    """Relay to stderr what the accelerator's cores log from now on, where the board has TI's logger."""
    if not logger or not os.access(logger, os.X_OK):
        yield
        return
    ours, theirs = os.openpty()  # on a pipe it would hold its lines back
    reader = subprocess.Popen([logger], stdout=theirs, stderr=theirs)
    # It first repeats everything since boot, with the errors of other runs.
    patience, deadline = 2.0, time.monotonic() + 10
    while select.select([ours], [], [], patience)[0] and time.monotonic() < deadline:
        os.read(ours, 65536)
        patience = 0.3
    os.close(theirs)
    # A thread would stand still while a hung session holds the interpreter's lock.
    relay = subprocess.Popen(["cat"], stdin=ours, stdout=2, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        time.sleep(0.1)  # the logger polls
        reader.kill()
        relay.wait(5)


def open_session(job: Table, link: Link, events: Optional[str] = None) -> Any:
    import onnxruntime

    available = onnxruntime.get_available_providers()
    if job["provider"] not in available:
        link.reply({"error": "it offers only " + ", ".join(available), "kind": "provider"})
        sys.exit(1)
    settings = onnxruntime.SessionOptions()
    # TI's artifacts index the graph's nodes, and fusions would change how sim.onnx rounds.
    level = job.get("optimization", "ORT_DISABLE_ALL")
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    settings.intra_op_num_threads = job.get("threads") or 0
    if job["verb"] == "compile":
        # TIDL lists its layers once the last subgraph has run, and aborts in any that runs after that.
        settings.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    if events:
        settings.enable_profiling, settings.profile_file_prefix = True, events
    for library in job.get("libraries", ()):
        settings.register_custom_ops_library(os.path.abspath(library))
    providers = {job["provider"]: job["options"]}
    providers.setdefault(CPU, {})
    if "artifacts" in job:
        job["options"]["artifacts_folder"] = os.path.abspath(job["artifacts"])
    session = onnxruntime.InferenceSession(
        os.path.abspath(job["model"]),
        sess_options=settings,
        providers=list(providers),
        provider_options=list(providers.values()),
    )
    told = session.get_provider_options() if job["verb"] == "profile" and job["options"] else {}
    link.reply({"providers": session.get_providers(), "options": told.get(job["provider"], {})})
    return session


def main() -> int:
    link = Link(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    message = link.receive()
    if message is None:
        return 2
    job = message[0]
    # TI's tools start other programs, which must not read the frames. None is sent before our reply.
    link.source = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ.update(TIDL_RT_ONNX_VARDIM="1", TIDL_RT_PERFSTATS="1")
    if job["verb"] != "profile":  # without it the runtime hides its errors; with it, copies take longer
        os.environ["TIDL_RT_DEBUG"] = "1"
    # An orderly exit closes the session. Otherwise it stays on the accelerator until a power cycle.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        if "folder" in job:
            os.chdir(job["folder"])
        verbs = {"probe": probe, "compile": compile_model, "infer": infer, "trace": trace, "profile": profile}
        with dsp_log(job.get("dsp_logger")):
            verbs[job["verb"]](job, link)
    except Exception as error:
        traceback.print_exc()
        kind = "import" if isinstance(error, ImportError) else "run"
        link.reply({"error": "{}: {}".format(type(error).__name__, error), "kind": kind})
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
