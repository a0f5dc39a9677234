import cv2
import numpy as np
import pytest
from PIL import Image

from edgekit.data.preprocess import resampled

REFERENCES = {  # with the levels that OpenCV's fixed point may cost
    "opencv-linear": (lambda x, size: cv2.resize(x, size, interpolation=cv2.INTER_LINEAR), 1),
    "area": (lambda x, size: cv2.resize(x, size, interpolation=cv2.INTER_AREA), 1),
    "opencv-nearest": (lambda x, size: cv2.resize(x, size, interpolation=cv2.INTER_NEAREST), 0),
    "nearest": (lambda x, size: np.asarray(Image.fromarray(x).resize(size, Image.Resampling.NEAREST)), 0),
}


@pytest.mark.parametrize("how", REFERENCES)
def test_any_window_at_any_scale_is_the_librarys(how):
    rng, (reference, levels) = np.random.default_rng(0), REFERENCES[how]
    for rows, columns, height, width in rng.integers(1, 130, (200, 4)).tolist():
        pixels = rng.integers(0, 256, (rows, columns, 3), np.uint8)
        left, top = rng.integers(width), rng.integers(height)
        ours = resampled(Image.fromarray(pixels), (width, height), (left, top, width, height), how)
        assert abs(ours.astype(int) - reference(pixels, (width, height))[top:, left:]).max() <= levels
