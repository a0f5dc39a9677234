"""How TI's apps treat a param.yaml, restated from edgeai-dl-inferer and edgeai-gst-apps.

It has the rules of the Python and the C++ reader at once, and fails where either would. Pillow stands in for
the board's scaler.
"""

import numpy as np
import yaml
from PIL import Image


class App:
    def __init__(self, folder):
        params = yaml.safe_load((folder / "param.yaml").read_text(encoding="utf-8"))
        session, self.before, self.after = params["session"], params["preprocess"], params["postprocess"]
        self.task, self.runtime = params["task_type"], session["session_name"]
        assert isinstance(self.task, str)
        assert isinstance(self.after, dict)
        self.model, self.artifacts = folder / session["model_path"], folder / session["artifacts_folder"]
        self.mean, self.scale = session["input_mean"], session["input_scale"]
        # Python drops the two under input_optimization; C++ never reads that key.
        assert not (session["input_optimization"] and (self.mean or self.scale))
        self.input, self.outputs = session["input_details"][0], session["output_details"]
        self.dtype = np.uint8 if "uint8" in self.input["type"] else np.float32
        self.resize, self.crop = (self._width_first(self.before[key]) for key in ("resize", "crop"))

    def tensor(self, image):
        if self.task == "classification":  # the only task that keeps the aspect ratio and crops
            scaled = [side * self.resize[0] // min(image.size) // 2 * 2 for side in image.size]
            left, top = ((side - kept) // 2 for side, kept in zip(scaled, self.crop, strict=True))
            image = image.resize(scaled, Image.Resampling.BILINEAR)
            image = image.crop((left, top, left + self.crop[0], top + self.crop[1]))
        else:
            image = image.resize(self.resize, Image.Resampling.BILINEAR)
        values = np.asarray(image)[None, ..., :: -1 if self.before["reverse_channels"] else 1]
        if self.mean:
            assert len(self.mean) == len(self.scale) == 3
            values = (values - np.array(self.mean)) * self.scale
        values = values.transpose(0, 3, 1, 2) if self.before["data_layout"] == "NCHW" else values
        assert list(values.shape) == self.input["shape"]
        return values.astype(self.dtype)

    def boxes(self, outputs):
        """Rows of x1, y1, x2, y2 as shares of the frame, then label and score."""
        columns = [np.squeeze(output) for output in outputs]
        rows = np.column_stack(columns)
        if formatter := self.after.get("formatter"):
            rows[:, formatter["dst_indices"]] = rows[:, formatter["src_indices"]]
        if not self.after.get("normalized_detections"):
            rows[:, :4] /= [*self.resize, *self.resize]
        return rows

    @staticmethod
    def _width_first(size):
        return (size, size) if isinstance(size, int) else tuple(reversed(size))
