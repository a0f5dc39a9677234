"""Choosing a layer's integer weights and bias, so that TIDL derives exactly those from them.

The weights are first refitted to the float output by ridge regression, which takes up the error of the
layers before. They are then rounded one input at a time, each error being passed on to the inputs that
are left (as GPTQ does, through the Cholesky factor of the inputs' second moments).
"""

from dataclasses import dataclass

import numpy as np

from edgekit.bundle import Array
from edgekit.quantize.linalg import Cholesky
from edgekit.tidl.arithmetic import FAINTEST, Format, largest_exact_bias, power_above

# The pull towards the float weights: a floor, and a part that grows when samples are scarce.
_DAMPING, _SCARCITY = 0.003, 0.1


@dataclass(frozen=True)
class Problem:
    inputs: Array  # [groups, inputs, samples], the integers that the layer will read
    source: Format
    targets: Array  # [groups, samples, outputs], the float results
    weights: Array  # [groups, inputs, outputs], in float
    importance: Array  # [groups, outputs]
    bits: int
    has_bias: bool
    bias_offset: float = 0.0  # makes up for a layer that floors


@dataclass(frozen=True)
class Solution:
    weights: Array
    bias: Array | None
    error: float  # the weighted mean square against the targets
    rounding_error: float  # the part of it that float weights would not have
    missing_bits: int  # how much coarser the accumulator would have to be to hold the bias


def solve(problem: Problem) -> Solution:
    fit = _Fit(problem)
    half = 1 << (problem.bits - 1)
    top = float(abs(fit.refitted).max())
    natural = power_above(max(top, FAINTEST)) / half
    missing = fit.missing_bits(natural)
    steps = [natural]
    if top < 0.75 * half * natural and not missing and problem.bits == 8:
        steps.append(natural / 2)  # a few weights are cut short, and all the others gain a bit
    if missing:
        steps.append(natural * 2**missing)
    return min((fit.at(step, missing) for step in steps), key=lambda solution: solution.error)


class _Fit:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        _, size, count = problem.inputs.shape
        # The inputs with most energy are rounded first, which is last in this order.
        self.order = np.argsort(
            np.square(problem.inputs[:, :, ::7], dtype=np.float32).sum((0, 2)), kind="stable"
        )
        self.start = problem.weights[:, self.order]
        x = problem.inputs[:, self.order].astype(np.float32)
        x *= np.float32(1 / problem.source.scale)
        self.mean = x.mean(2)[:, None]
        x -= self.mean.mT
        self.target_mean = problem.targets.mean(1, keepdims=True)
        self.centred, self.residual = x, problem.targets - self.target_mean - x.mT @ self.start

        moments = x @ x.mT
        moments /= count
        variances = np.diagonal(moments, axis1=1, axis2=2)
        spread = variances + 0.1 * variances.mean(1, keepdims=True) + problem.source.scale**-2
        self.ridge = (_DAMPING + _SCARCITY * size / count) * spread
        self.energy = variances + self.mean[:, 0] ** 2
        self.ridge += 1e-4 * self.mean[:, 0] ** 2  # keeps the factor within float32's precision
        # A fine bias takes up any shift of the mean. An 8-bit one cannot, so the weights must avoid it.
        self.mean_weight = 1 if problem.has_bias else 1.0
        moments += (self.mean_weight * self.mean.mT) @ self.mean
        moments[:, np.arange(size), np.arange(size)] += self.ridge
        self.factor = Cholesky(moments)
        solved = self.factor.solve(
            np.concatenate([x @ self.residual / count, self.mean_weight * self.mean.mT], 2)
        )
        self.refitted, self.per_mean_shift = self.start + solved[:, :, :-1], solved[:, :, -1:]
        self.float_bias = self._ideal_bias(self.start)

    def missing_bits(self, step: float) -> int:
        problem = self.problem
        room = largest_exact_bias(problem.source, problem.bits) * step / problem.source.scale
        needed = float(abs(self.float_bias).max()) if problem.has_bias else 0.0
        return int(np.log2(power_above(needed / room))) if needed > room else 0

    def at(self, step: float, missing_bits: int) -> Solution:
        problem, half = self.problem, 1 << (self.problem.bits - 1)
        shift = self.float_bias - self._round_bias(self.float_bias, step)
        wanted = (self.refitted + self.per_mean_shift * shift) / np.float32(step)
        integers = self._round_in_turn(wanted, half)
        self._anchor(integers, half)
        weights = integers * np.float32(step)
        ideal = self._ideal_bias(weights)
        bias = self._round_bias(ideal, step)

        probe = slice(None, None, max(1, self.centred.shape[2] // 2048))
        x = np.ascontiguousarray(self.centred[:, :, probe]).mT
        change = x @ (weights - self.start)

        def weighted(errors: Array) -> float:
            per_output = np.square(errors).mean(1) + np.square(ideal - bias)[:, 0]
            return float((per_output * problem.importance).sum(dtype=np.float64))

        unseen = float(
            (self.ridge[:, None] @ np.square(weights - self.start) * problem.importance[:, None]).sum()
        )
        error = weighted(self.residual[:, probe] - change) + unseen
        rounding_error = weighted(x @ (weights - self.refitted))
        restored = np.empty_like(weights)
        restored[:, self.order] = weights
        return Solution(restored, bias if problem.has_bias else None, error, rounding_error, missing_bits)

    def _ideal_bias(self, weights: Array) -> Array:
        return np.asarray(self.target_mean - self.mean @ weights + self.problem.bias_offset)

    def _round_in_turn(self, wanted: Array, half: int) -> Array:
        lower = self.factor.lower
        integers, errors = np.empty_like(wanted), np.empty_like(wanted)
        pivots = np.diagonal(lower, axis1=1, axis2=2)[:, :, None]
        for block in reversed(self.factor.blocks):
            done = slice(block.stop, None)
            carried = wanted[:, block] + lower[:, done, block].mT @ errors[:, done] / pivots[:, block]
            inner = np.ascontiguousarray(lower[:, block, block].mT / pivots[:, block])
            own, rounded, goal = errors[:, block], integers[:, block], wanted[:, block]
            for k in reversed(range(carried.shape[1])):
                value = (inner[:, k, None, k + 1 :] @ own[:, k + 1 :])[:, 0]
                value += carried[:, k]
                np.minimum(
                    np.maximum(np.rint(value, out=value), -half, out=value), half - 1, out=rounded[:, k]
                )
                np.subtract(goal[:, k], rounded[:, k], out=own[:, k])
        return integers

    def _anchor(self, integers: Array, half: int) -> None:
        """TIDL takes the scale from the largest weight, so one must lie in the upper half of the grid."""
        if max(integers.max(), -integers.min()) <= half // 2:
            harm = (
                (half // 2 + 1 - abs(integers)) ** 2
                * self.energy[:, :, None]
                * self.problem.importance[:, None]
            )
            at = np.unravel_index(harm.argmin(), harm.shape)
            integers[at] = np.copysign(half // 2 + 1, integers[at])

    def _round_bias(self, ideal: Array, weight_step: float) -> Array:
        problem, half = self.problem, 1 << (self.problem.bits - 1)
        if not problem.has_bias:
            return np.zeros_like(ideal)
        unit = weight_step / problem.source.scale
        coarsest = unit * largest_exact_bias(problem.source, problem.bits) / (half - 1)
        step = min(max(power_above(float(abs(ideal).max()) / (half - 1) or unit), unit), coarsest)
        integers = np.rint(ideal / step).clip(-half, half - 1)
        avoid_clamp(integers)
        return np.asarray(integers * step, np.float32)


def avoid_clamp(integers: Array) -> None:
    """Raise a top value of exactly +2^k, which TIDL would clamp. It takes two steps from 1."""
    while (top := integers.max()) > 0 and top >= -integers.min() and top == power_above(top):
        integers.flat[integers.argmax()] += 1
