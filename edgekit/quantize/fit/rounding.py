"""Choosing a layer's integer weights and bias, so that TIDL derives exactly those from them.

The weights are refitted to the float output by ridge regression, which takes up the error of the layers
before. They are then rounded one input at a time, each error being passed on to the inputs that are left
(as GPTQ does, through the Cholesky factor of the inputs' second moments). A wide layer goes in parts,
each fitted to what the earlier ones left, so the cost grows only linearly with its width.

numpy factors in float64 only and has no triangular solve, which costs several times the time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgekit.graph.session import in_shares
from edgekit.tensors import Array
from edgekit.tidl.simulate.arithmetic import FAINTEST, Format, largest_exact_bias, power_above

PART = 768  # inputs fitted together
# The pull towards the float weights: a floor, and shares for scarce samples and for narrow ones.
AMPLE = 8  # samples per input
_DAMPING, _SCARCITY, _NARROWNESS = 0.05, 0.15, 1.0
BLOCK = 64
_WORTH_SHARING = 1e7  # multiplications
_CAUTION = 0.5  # a full refit lowers the error on these frames, and raises it on others
_LEAST_TRUST, _FOR_GAINS = 0.15, 768  # below that trust there is no refit, and so many samples give the gains
_ALIKE = 16  # samples that tell as much as one
_GAIN_SPREAD, _GAIN_COMMON = 0.02, 0.05  # how far an output's gain may be off, and that of all outputs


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


@dataclass(frozen=True)
class Problem:
    inputs: Array  # [groups, inputs, samples], the integers that the layer will read
    source: Format
    targets: Array  # [groups, outputs, samples], the float results
    weights: Array  # [groups, outputs, inputs], in float
    importance: Array  # [groups, outputs]
    bits: int
    has_bias: bool
    bias_offset: float = 0.0  # makes up for a layer that floors


@dataclass(frozen=True)
class Solution:
    weights: Array
    bias: Array | None
    error: float  # the weighted mean square against the targets
    rounding_error: float  # about how much of it float weights would not have
    missing_bits: int  # how much coarser the accumulator would have to be to hold the bias


def solve(problem: Problem) -> Solution:
    x, half = problem.inputs.astype(np.float32), 1 << (problem.bits - 1)
    unit = np.float32(1 / problem.source.scale)
    # A refit shrinks the weights wherever the samples show only noise. Late layers see few images, and the
    # next image may have its signal just there.
    trust = min(x.shape[2] / (AMPLE * x.shape[1]), 1.0)
    problem, tried, residual = _with_gains(problem, x, is_refitted=trust >= _LEAST_TRUST)
    ideal = residual.mean(2) + np.float32(problem.bias_offset)

    natural = power_above(max(float(abs(problem.weights).max()), FAINTEST)) / half
    needed = float(abs(ideal).max()) if problem.has_bias else 0.0
    room = largest_exact_bias(problem.source, problem.bits) * natural * float(unit)
    missing = int(np.log2(power_above(needed / room))) if needed > room else 0
    fine = natural / 2 if problem.bits == 8 and _gains_by_halving(problem, x, natural) else natural
    steps = [fine if needed <= room * fine / natural else natural * 2**missing]
    if trust == 1 and steps != [fine]:  # weights can stand in for a bias, if ample samples show that it holds
        steps = list(dict.fromkeys([*steps, natural, fine]))
    trials = [_Trial(problem, step, residual, ideal) for step in steps]
    trust *= _CAUTION if x.shape[1] > 1 else 1
    for part in (slice(start, start + PART) for start in range(0, x.shape[1], PART)):
        _fit_part(x[:, part], tried[:, part], part, trials, trust)
    return min((trial.finish(x, tried, missing) for trial in trials), key=lambda solution: solution.error)


def _with_gains(problem: Problem, x: Array, *, is_refitted: bool) -> tuple[Problem, Array, Array]:
    """The problem with its gains put right, the inputs to try weights on, and the residuals on those."""
    some = slice(None, None, 1 if is_refitted else x.shape[2] // _FOR_GAINS + 1)
    weights = problem.weights / np.float32(problem.source.scale)
    found = _product(weights, np.ascontiguousarray(x[:, :, some]))
    gains = _gains(problem.targets[:, :, some], found)[:, :, None]
    found *= -gains
    found += problem.targets[:, :, some]
    if not is_refitted:  # only the residuals' mean and spread count then, which two samples can hold
        x = x.mean(2, keepdims=True).repeat(2, axis=2)
        mean = problem.targets.mean(2, keepdims=True) - gains * (weights @ x)
        found = mean + found.std(2, keepdims=True) * np.array([-1, 1], np.float32)
    return replace(problem, weights=problem.weights * gains), x, found


def _gains_by_halving(problem: Problem, x: Array, step: float) -> bool:
    """At half the step a few weights are cut short, and all the others gain a bit."""
    variance = np.ascontiguousarray(x[:, :, :: x.shape[2] // 48 + 1]).var(2) + 1
    group, row, column = at = np.nonzero(abs(problem.weights) > 64 * step)
    excess = np.square(abs(problem.weights[at]) / step - 64)
    lost = (problem.importance[group, row] * variance[group, column]) @ excess
    return bool(lost < problem.importance.sum(1) @ variance.sum(1) / 16)


def _gains(targets: Array, found: Array) -> Array:
    """What undoes the small gains that tables and multipliers have had so far, per output.

    Regressing the targets on what was found would mistake noise for gain, and weaken rare strong results.
    """
    count = targets.shape[2]
    t, y = (values - values.mean(2, keepdims=True) for values in (targets, found))
    tt, ty, yy = (np.einsum("gon,gon->go", a, b).astype(np.float64) for a, b in ((t, t), (t, y), (y, y)))
    tt += 1e-300
    slopes = ty / tt
    doubts = (yy / tt - slopes**2).clip(0) / max(count / _ALIKE, min(count, 16)) + (tt < 1e-299)
    weights = 1 / (doubts + _GAIN_SPREAD**2)
    common = ((weights * slopes).sum() + 1 / _GAIN_COMMON**2) / (weights.sum() + 1 / _GAIN_COMMON**2)
    return np.asarray(
        1 / (common + (slopes - common) * weights * _GAIN_SPREAD**2).clip(0.8, 1.25), np.float32
    )


class _Trial:
    """The fit at one weight scale, in units of the accumulator."""

    def __init__(self, problem: Problem, step: float, residual: Array, ideal_bias: Array) -> None:
        self.problem, self.step, self.half = problem, step, 1 << (problem.bits - 1)
        self.unit = step / problem.source.scale
        self.offset = np.float32(problem.bias_offset / self.unit)
        self.integers = problem.weights / np.float32(step)
        # An 8-bit bias is too coarse to take up a shift of the mean, so the weights have to.
        self.bias = self._round_bias(ideal_bias / np.float32(self.unit))
        self.residual = residual * np.float32(1 / self.unit)
        self.residual -= (self.bias - self.offset)[:, :, None]
        self.unseen, self.rounding = np.zeros(self.bias.shape), np.zeros(self.bias.shape)

    def finish(self, x: Array, tried: Array, missing_bits: int) -> Solution:
        self._anchor(x, tried)
        mean = self.residual.mean(2)
        bias = self._round_bias(self.bias + mean)
        squares = np.einsum("gon,gon->go", self.residual, self.residual) / tried.shape[2]
        seen = squares - mean**2 + (self.bias + mean - bias) ** 2
        importance = self.problem.importance * self.unit**2
        return Solution(
            self.integers * np.float32(self.step),
            bias * np.float32(self.unit) if self.problem.has_bias else None,
            float((importance * (seen + self.unseen)).sum()),
            float((importance * self.rounding).sum()),
            missing_bits,
        )

    def _anchor(self, x: Array, tried: Array) -> None:
        """TIDL takes the scale from the largest weight, so one must lie in the upper half of the grid."""
        integers, least = self.integers, self.half // 2 + 1
        if max(integers.max(), -integers.min()) < least:
            energy = np.square(x).mean(2)[:, None] + 1e-3
            harm = (least - abs(integers)) ** 2 * energy * (self.problem.importance[:, :, None] + 1e-300)
            group, row, column = at = np.unravel_index(harm.argmin(), harm.shape)
            raised = np.copysign(least, integers[at])
            self.residual[group, row] -= (raised - integers[at]) * tried[group, column]
            integers[at] = raised

    def _round_bias(self, ideal: Array) -> Array:
        if not self.problem.has_bias:
            return np.zeros_like(ideal)
        coarsest = largest_exact_bias(self.problem.source, self.problem.bits) / (self.half - 1)
        step = min(power_above(max(float(abs(ideal).max()) / (self.half - 1), 1)), coarsest)
        integers = np.rint(ideal / step).clip(-self.half, self.half - 1)
        avoid_clamp(integers)
        return np.asarray(integers * step, np.float32)


def _fit_part(x: Array, tried: Array, part: slice, trials: list[_Trial], trust: float) -> None:
    _, size, count = x.shape
    jobs: list[Callable[[], Array]] = [lambda: x @ x.mT, lambda: _pulls(tried, trials, trust)]
    moments, pulls = in_shares(lambda job: job(), jobs)
    moments /= count
    energy, squared_mean = np.diagonal(moments, axis1=1, axis2=2).copy(), np.square(x.mean(2))
    variance = (energy - squared_mean).clip(0)
    spread = variance + 0.5 * variance.mean(1, keepdims=True) + 1
    ridge = (_DAMPING + _SCARCITY * size / count + _NARROWNESS * _narrowness(moments, x, variance)) * spread
    # The inputs with most energy are rounded first, which is last in this order.
    order = np.argsort(energy.sum(0), kind="stable")
    moments[:, np.arange(size), np.arange(size)] += ridge + 1e-4 * squared_mean  # the last keeps float32 safe
    factor = Cholesky(moments.take(order, 1).take(order, 2))

    start = np.concatenate([trial.integers[:, :, part].mT for trial in trials], axis=2)
    rounded = np.empty_like(start)
    rounded[:, order] = _round_in_turn(
        start[:, order] + factor.solve(pulls[:, order]), factor, trials[0].half
    )
    pivots = np.square(np.diagonal(factor.lower, axis1=1, axis2=2))
    left_over = np.minimum(pivots, energy[:, order]).sum(1, keepdims=True) / 12
    for trial, integers in zip(trials, np.split(rounded.mT, len(trials), axis=1), strict=True):
        change = integers - trial.integers[:, :, part]
        trial.integers[:, :, part] = integers
        trial.residual -= _product(change, tried)
        trial.unseen += (np.square(change) @ (ridge + (1 - trust) * variance)[:, :, None])[:, :, 0]
        trial.rounding += left_over


def _pulls(x: Array, trials: list[_Trial], trust: float) -> Array:
    """On each weight: all of what the bias could not take up, and a share of the rest."""
    shifts = np.concatenate([trial.residual.mean(2) for trial in trials], axis=1)[:, None]
    for_bias = x.mean(2, keepdims=True) * shifts
    pulls = np.concatenate([x @ trial.residual.mT for trial in trials], axis=2) / x.shape[2]
    return np.asarray(for_bias + trust * (pulls - for_bias))


def _product(left: Array, right: Array) -> Array:
    """In the same halves however many cores there are, so that it rounds alike."""
    if left.size * right.shape[2] < _WORTH_SHARING:
        return np.asarray(left @ right)
    result, middle = np.empty((*left.shape[:2], right.shape[2]), np.float32), right.shape[2] // 2
    in_shares(lambda half: np.matmul(left, right[..., half], out=result[..., half]), np.s_[:middle, middle:])
    return result


def _narrowness(moments: Array, x: Array, variance: Array) -> float:
    """Near 1 if lively inputs move only together, so that the frames say nothing of other directions."""
    lively = np.flatnonzero(variance[0] > 16)
    lively = lively[:: len(lively) // 64 + 1]
    if len(x) > 1 or len(lively) < 8:
        return 0.0
    mean = x[0, lively].mean(1, dtype=np.float64)
    spreads = np.linalg.eigvalsh(moments[0][np.ix_(lively, lively)] - np.outer(mean, mean))
    return float(np.mean(spreads < 0.5) ** 4)  # rounding alone gives about 1/12


def _round_in_turn(wanted: Array, factor: Cholesky, half: int) -> Array:
    lower = factor.lower
    integers, errors = np.empty_like(wanted), np.empty_like(wanted)
    pivots = np.diagonal(lower, axis1=1, axis2=2)[:, :, None]
    for block in reversed(factor.blocks):
        done = slice(block.stop, None)
        carried = wanted[:, block] + lower[:, done, block].mT @ errors[:, done] / pivots[:, block]
        inner = np.ascontiguousarray(lower[:, block, block].mT / pivots[:, block])
        own, rounded, goal = errors[:, block], integers[:, block], wanted[:, block]
        for k in reversed(range(carried.shape[1])):
            value = (inner[:, k, None, k + 1 :] @ own[:, k + 1 :])[:, 0]
            value += carried[:, k]
            np.minimum(np.maximum(np.rint(value, out=value), -half, out=value), half - 1, out=rounded[:, k])
            np.subtract(goal[:, k], rounded[:, k], out=own[:, k])
    return integers


def avoid_clamp(integers: Array) -> None:
    """Raise a top value of exactly +2^k, which TIDL would clamp. It takes two steps from 1."""
    while (top := integers.max()) > 0 and top >= -integers.min() and top == power_above(top):
        integers.flat[integers.argmax()] += 1
