"""Gives a stock onnxruntime TI's two providers."""

import json
import os
import uuid

from .releases import RELEASES
from .sessions import Compilation, Inference, Rejected

COMPILE, INFER, CPU = "TIDLCompilationProvider", "TIDLExecutionProvider", "CPUExecutionProvider"


def patch(onnxruntime, folder):
    settings = json.loads((folder / "site" / "settings.json").read_text())
    stock_providers = onnxruntime.get_available_providers()

    stock_session = onnxruntime.InferenceSession

    def stock(program):
        plain = onnxruntime.SessionOptions()
        plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return stock_session(program, plain, providers=[CPU])

    class InferenceSession(stock_session):
        def __init__(self, path_or_bytes, sess_options=None, providers=None, provider_options=None, **kwargs):
            super().__init__(path_or_bytes, sess_options, providers=[CPU], **kwargs)
            self._tidl, self._runs, self._key = None, 0, uuid.uuid4().hex
            provider = providers[0] if providers else CPU
            options = provider_options[0] if provider_options else {}
            if isinstance(provider, tuple):
                provider, options = provider
            if provider not in (COMPILE, INFER):
                return
            options = {key: str(value) for key, value in options.items()}
            order = sess_options.execution_order.name if sess_options else "DEFAULT"
            self._record(provider=provider, options=options, order=order, runs=0, pid=os.getpid())
            try:
                if settings["fault"] == "cpu_fallback":
                    raise Rejected("could not load libvx_tidl_rt.so")
                if provider == COMPILE:
                    self._tidl = Compilation(path_or_bytes, options, self._record, **settings)
                else:
                    self._tidl = Inference(options, stock, settings["sdk"], settings["fault"])
            except Rejected as error:
                print(f"EP Error {error} when using {providers}")
                print(f"Falling back to {[CPU]} and retrying.")

        def _record(self, **event):
            with (folder / "record.jsonl").open("a") as record:
                record.write(json.dumps({"session": self._key, **event}) + "\n")

        def get_providers(self):
            return [INFER, CPU] if self._tidl else [CPU]

        def get_TI_benchmark_data(self):
            return dict(self._tidl.benchmark) if self._tidl else {}

        def run(self, output_names, input_feed, run_options=None):
            floats = super().run(output_names, input_feed, run_options)  # it also checks the feed
            if not self._tidl:
                return floats
            self._runs += 1
            self._record(runs=self._runs)
            names = output_names or [output.name for output in self.get_outputs()]
            results = self._tidl.run(input_feed, dict(zip(names, floats, strict=True)))
            return [results[name] for name in names]

    onnxruntime.__version__ = RELEASES[settings["sdk"]].onnxruntime
    onnxruntime.InferenceSession = InferenceSession
    onnxruntime.get_available_providers = lambda: [INFER, COMPILE, *stock_providers]
