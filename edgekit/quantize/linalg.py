"""Blocked Cholesky in float32, over a leading batch axis.

numpy factors in float64 only and has no triangular solve, which costs several times the time.
"""

import numpy as np

from edgekit.bundle import Array

BLOCK = 64


class Cholesky:
    def __init__(self, matrix: Array) -> None:
        """Factor in place. Only the lower triangle of `lower` is meaningful."""
        self.lower, self._inverses = matrix, []
        self.blocks = [slice(start, start + BLOCK) for start in range(0, matrix.shape[1], BLOCK)]
        for block in self.blocks:
            done, rest = slice(block.start), slice(block.start, None)
            if block.start:
                matrix[:, rest, block] -= matrix[:, rest, done] @ matrix[:, block, done].mT
            diagonal = np.linalg.cholesky(matrix[:, block, block])
            self._inverses.append(np.linalg.inv(diagonal))
            matrix[:, block.stop :, block] = matrix[:, block.stop :, block] @ self._inverses[-1].mT
            matrix[:, block, block] = diagonal

    def solve(self, right: Array) -> Array:
        result, steps = right.copy(), list(zip(self.blocks, self._inverses, strict=True))
        for block, inverse in steps:
            done = slice(block.start)
            result[:, block] = inverse @ (result[:, block] - self.lower[:, block, done] @ result[:, done])
        for block, inverse in reversed(steps):
            done = slice(block.stop, None)
            result[:, block] = inverse.mT @ (
                result[:, block] - self.lower[:, done, block].mT @ result[:, done]
            )
        return result
