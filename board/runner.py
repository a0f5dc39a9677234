"""The one file that talks to TI's onnxruntime: probe, compile, infer.

It runs wherever that runtime is, so it needs only numpy and onnxruntime and keeps to Python 3.6.

A message is one line, MARK then JSON, followed by the bytes of the arrays that it lists. The first
message on stdin is the job, and each later one is a frame. Every message gets one reply on stdout.
Whatever else is printed, by Python or by native code, goes to stderr.
"""

import json
import os
import platform
import sys
import time
import traceback
from typing import IO, Any, Dict, Iterator, Optional, Tuple

MARK = b"@edgekit "
CPU = "CPUExecutionProvider"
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
    session = open_session(job, link)
    for frame in link.frames():
        session.run(None, frame)
        link.reply({})


def infer(job: Table, link: Link) -> None:
    session = open_session(job, link)
    names = [output.name for output in session.get_outputs()]
    for index, frame in enumerate(link.frames()):
        if index == 0:
            session.run(names, frame)  # warm-up
        start = time.perf_counter()
        outputs = session.run(names, frame)
        seconds = time.perf_counter() - start
        spans = session.get_TI_benchmark_data() if job["provider"] != CPU else {}
        spans = {key: int(value) for key, value in spans.items()}
        link.reply({"seconds": seconds, "spans": spans}, dict(zip(names, outputs)))


def open_session(job: Table, link: Link) -> Any:
    import onnxruntime

    available = onnxruntime.get_available_providers()
    if job["provider"] not in available:
        link.reply({"error": "it offers only " + ", ".join(available), "kind": "provider"})
        sys.exit(1)
    settings = onnxruntime.SessionOptions()
    # TI's artifacts index the graph's nodes, and fusions would change how sim.onnx rounds.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = {job["provider"]: job["options"], CPU: {}}
    if "artifacts" in job:
        job["options"]["artifacts_folder"] = os.path.abspath(job["artifacts"])
    session = onnxruntime.InferenceSession(
        os.path.abspath(job["model"]),
        sess_options=settings,
        providers=list(providers),
        provider_options=list(providers.values()),
    )
    link.reply({"providers": session.get_providers()})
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
    try:
        if "folder" in job:
            os.chdir(job["folder"])
        {"probe": probe, "compile": compile_model, "infer": infer}[job["verb"]](job, link)
    except Exception as error:
        traceback.print_exc()
        kind = "import" if isinstance(error, ImportError) else "run"
        link.reply({"error": "{}: {}".format(type(error).__name__, error), "kind": kind})
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
