"""word2vec's SGD steps over a block of text. Threads share the tables without locks (Hogwild).

A few inputs at a time meet the same negatives (Ji et al. 2016), so that six output rows stay in
registers while those inputs pass by.

Within the kernels a row is an address, and `at` is a byte offset into it; see `lanes`. A gradient
here is a step: it has the learning rate in it, and points downhill.
"""

from typing import NamedTuple

import numpy as np

from ....transforms.text.kernels.arrays import Ragged
from ....transforms.text.kernels.jit import bare_kernel, helper
from ....transforms.text.kernels.random import mix
from ....transforms.text.words.lines import END
from .lanes import (
    CACHE_LINE_BYTES,
    LANE_BYTES,
    LANES,
    SimdVector,
    add_pairs,
    aligned_zeros,
    broadcast,
    load,
    load_broadcast,
    prefetch,
    store,
)
from .sampling import NoiseDistribution, draw_noise

GROUP_SIZE = 6  # output rows that are worked on together; the kernels are unrolled for this
LOSS_INTERVAL = 16  # steps, since a logarithm costs as much as a step
PREFETCH_WORDS = 2


class Word2VecNetwork(NamedTuple):
    inputs: np.ndarray
    outputs: np.ndarray
    subword_rows: Ragged  # the input rows whose mean is each word; empty except in fastText
    max_subword_rows: int
    noise: NoiseDistribution
    window: int
    negatives: int  # 0 for the full softmax
    is_cbow: bool
    inputs_per_step: int  # the most inputs that meet the same negatives


class _Scratch(NamedTuple):
    """One thread's buffers, since the kernels cannot allocate."""

    means: np.ndarray  # each mean has two rows: one that learns, and a copy to see what it learned
    input_rows: np.ndarray  # the addresses of the centre word's inputs
    member_rows: np.ndarray  # the addresses of the rows in a mean
    output_rows: np.ndarray  # the addresses of the centre's output, then of the negatives'
    next_negatives: np.ndarray  # their ids are drawn a step early, so that they can be prefetched
    labels: np.ndarray  # [group, lane]
    learning_rates: np.ndarray  # [group, lane]: 0 for padding, or a negative that is the centre
    gradients: np.ndarray  # [group, input, lane]: those of the dot products
    softmax_buffer: np.ndarray


def train_windows(
    ids: np.ndarray, network: Word2VecNetwork, learning_rate: float, seed: int
) -> tuple[float, int]:
    """Returns the summed loss of a sample of the predictions, and their number.

    `ids` must start and end with END.
    """
    return _train_windows(ids, network, _new_scratch(network), learning_rate, seed)


def train_pairs(
    pairs: np.ndarray,
    network: Word2VecNetwork,
    noise: NoiseDistribution,
    first_noise_row: int,
    learning_rate: float,
    seed: int,
) -> None:
    """A pair is an input row and an output row. Negatives count from `first_noise_row`."""
    pairs = np.ascontiguousarray(pairs)
    # Given a constant count of inputs, LLVM has dropped the loops over a row, with AVX-512.
    network = network._replace(inputs_per_step=1)
    _train_pairs(pairs, network, noise, first_noise_row, _new_scratch(network), learning_rate, seed)


def _new_scratch(network: Word2VecNetwork) -> _Scratch:
    window_length = 2 * network.window + 1
    groups = network.negatives // GROUP_SIZE + 1
    width = network.inputs.shape[1]
    labels = np.zeros((groups, LANES), np.float32)
    labels[0, 0] = 1
    softmax_size = 0 if network.negatives else len(network.outputs) + 4 * width
    return _Scratch(
        means=aligned_zeros(2 * window_length, width),
        input_rows=np.empty(window_length, np.int64),
        member_rows=np.empty(max(window_length, network.max_subword_rows), np.int64),
        output_rows=np.empty(groups * GROUP_SIZE, np.int64),
        next_negatives=np.empty(network.negatives, np.int64),
        labels=labels,
        learning_rates=np.zeros((groups, LANES), np.float32),
        gradients=np.zeros((groups, window_length, LANES), np.float32),
        softmax_buffer=np.empty(softmax_size, np.float32),
    )


@bare_kernel
def _train_pairs(
    pairs: np.ndarray,
    network: Word2VecNetwork,
    noise: NoiseDistribution,
    first_noise_row: int,
    scratch: _Scratch,
    learning_rate: float,
    seed: int,
) -> None:
    row_bytes = network.inputs.strides[0]
    negatives = network.negatives
    inputs = np.int64(network.inputs.ctypes.data)
    outputs = np.int64(network.outputs.ctypes.data)
    thresholds, aliases = noise
    _, input_rows, _, output_rows, next_negatives, labels, rates, gradients, _ = scratch
    for k in range(negatives):
        next_negatives[k] = first_noise_row + draw_noise(thresholds, aliases, mix(~seed, k))

    for pair in range(len(pairs)):
        upcoming = min(pair + PREFETCH_WORDS, len(pairs) - 1)
        _prefetch_row(inputs + pairs[upcoming, 0] * row_bytes, row_bytes)
        _prefetch_row(outputs + pairs[upcoming, 1] * row_bytes, row_bytes)
        input_rows[0] = inputs + pairs[pair, 0] * row_bytes
        centre = outputs + pairs[pair, 1] * row_bytes
        _set_outputs(centre, outputs, row_bytes, output_rows, next_negatives, rates, learning_rate)
        for k in range(negatives):
            bits = mix(~seed, (pair + 1) * negatives + k + 1)
            next_negatives[k] = first_noise_row + draw_noise(thresholds, aliases, bits)
            _prefetch_row(outputs + next_negatives[k] * row_bytes, row_bytes)
        _negative_sampling_step(
            input_rows, 0, network.inputs_per_step, output_rows, row_bytes, labels, rates, gradients
        )


@bare_kernel
def _train_windows(
    ids: np.ndarray, network: Word2VecNetwork, scratch: _Scratch, learning_rate: float, seed: int
) -> tuple[float, int]:
    """In fastText, a word's mean is taken when it enters the window, and kept in a ring buffer.

    When the word leaves the window, its rows get what the mean has learned.
    """
    row_bytes = network.inputs.strides[0]
    window = network.window
    negatives = network.negatives
    inputs = np.int64(network.inputs.ctypes.data)
    outputs = np.int64(network.outputs.ctypes.data)
    offsets, subwords = network.subword_rows
    thresholds, aliases = network.noise
    _, input_rows, members, output_rows, next_negatives, labels, rates, gradients, _ = scratch
    softmax_buffer = scratch.softmax_buffer
    means = np.int64(scratch.means.ctypes.data)
    ring_size = len(input_rows)
    has_subwords = len(subwords) > 0
    for k in range(negatives):
        next_negatives[k] = draw_noise(thresholds, aliases, mix(~seed, k))
    loss = 0.0
    loss_count = 0
    steps = 0

    for position in range(-window, len(ids) + window):
        entering = position + window
        if has_subwords and 0 <= entering < len(ids) and ids[entering] != END:
            count = _subword_addresses(offsets, subwords, ids[entering], inputs, row_bytes, members)
            _store_mean(means + entering % ring_size * 2 * row_bytes, members, count, row_bytes)
        upcoming = entering + PREFETCH_WORDS
        if upcoming < len(ids) and ids[upcoming] != END:
            word = ids[upcoming]
            _prefetch_row(outputs + word * row_bytes, row_bytes)
            if not has_subwords:
                _prefetch_row(inputs + word * row_bytes, row_bytes)
            else:
                for subword in range(offsets[word], offsets[word + 1]):
                    _prefetch_row(inputs + subwords[subword] * row_bytes, row_bytes)

        # The inputs are the context words, within a random radius and within the line.
        count = 0
        if 0 <= position < len(ids) and ids[position] != END:
            radius = 1 + np.int64(mix(seed, position) >> np.uint64(1)) % window
            for direction in (-1, 1):
                stop = position + direction * (radius + 1)
                for other in range(position + direction, stop, direction):
                    if ids[other] == END:
                        break
                    word_row = inputs + ids[other] * row_bytes
                    mean_row = means + other % ring_size * 2 * row_bytes
                    input_rows[count] = mean_row if has_subwords else word_row
                    count += 1
        context_size = count
        if count and network.is_cbow:
            for row in range(count):
                members[row] = input_rows[row]
            _store_mean(means, members, count, row_bytes)
            input_rows[0] = means
            count = 1

        for start in range(0, count, network.inputs_per_step):
            batch = min(network.inputs_per_step, count - start)
            if not negatives:
                for row in input_rows[start : start + batch]:
                    loss += _softmax_step(
                        row, outputs, ids[position], row_bytes, learning_rate, softmax_buffer
                    )
                loss_count += batch
                continue
            centre = outputs + ids[position] * row_bytes
            _set_outputs(
                centre, outputs, row_bytes, output_rows, next_negatives, rates, learning_rate
            )
            for k in range(negatives):
                bits = mix(~seed, (steps + 1) * negatives + k + 1)
                next_negatives[k] = draw_noise(thresholds, aliases, bits)
                _prefetch_row(outputs + next_negatives[k] * row_bytes, row_bytes)
            _negative_sampling_step(
                input_rows, start, batch, output_rows, row_bytes, labels, rates, gradients
            )
            if steps % LOSS_INTERVAL == 0:
                loss += _loss_from_gradients(gradients, batch, learning_rate)
                loss_count += batch
            steps += 1

        if context_size and network.is_cbow:
            _update_members(means, members, context_size, row_bytes)
        leaving = position - window
        if has_subwords and 0 <= leaving < len(ids) and ids[leaving] != END:
            count = _subword_addresses(offsets, subwords, ids[leaving], inputs, row_bytes, members)
            _update_members(means + leaving % ring_size * 2 * row_bytes, members, count, row_bytes)
    return loss, loss_count


@helper
def _set_outputs(
    centre: int,
    outputs: int,
    row_bytes: int,
    output_rows: np.ndarray,
    negatives: np.ndarray,
    learning_rates: np.ndarray,
    learning_rate: float,
) -> None:
    """Fills `output_rows` and `learning_rates`. Padding is the centre again, at rate 0."""
    for k in range(len(output_rows)):
        output_rows[k] = centre
        learns = k == 0
        if 0 < k <= len(negatives):
            output_rows[k] = outputs + negatives[k - 1] * row_bytes
            learns = output_rows[k] != centre
        learning_rates[k // GROUP_SIZE, k % GROUP_SIZE] = learning_rate if learns else 0.0


@helper
def _negative_sampling_step(
    input_rows: np.ndarray,
    start: int,
    count: int,
    output_rows: np.ndarray,
    row_bytes: int,
    labels: np.ndarray,
    learning_rates: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Trains `count` of the inputs, from `start` on, against all of the outputs."""
    for group in range(len(labels)):
        labels_address = np.int64(labels.ctypes.data) + group * LANE_BYTES
        rates_address = np.int64(learning_rates.ctypes.data) + group * LANE_BYTES
        out = np.int64(gradients.ctypes.data) + group * len(input_rows) * LANE_BYTES
        outputs = _output_group(output_rows, group * GROUP_SIZE)
        group_labels = load(labels_address)
        rates = load(rates_address)
        _logit_gradients(input_rows, start, count, outputs, row_bytes, group_labels, rates, out)
        _update_rows(input_rows, start, count, outputs, row_bytes, out)


@helper
def _output_group(rows: np.ndarray, k: int) -> tuple[int, ...]:
    """A tuple stays in registers, where an array would be read again after every store."""
    return rows[k], rows[k + 1], rows[k + 2], rows[k + 3], rows[k + 4], rows[k + 5]


@helper
def _prefetch_row(row: int, row_bytes: int) -> None:
    """A row may start in the middle of a cache line."""
    for at in range(0, row_bytes + CACHE_LINE_BYTES - LANE_BYTES, CACHE_LINE_BYTES):
        prefetch(row + at)


@helper
def _subword_addresses(
    offsets: np.ndarray, rows: np.ndarray, word: int, inputs: int, row_bytes: int, out: np.ndarray
) -> int:
    """Writes the addresses of a word's rows to `out`, and returns their number."""
    for k in range(offsets[word], offsets[word + 1]):
        out[k - offsets[word]] = inputs + rows[k] * row_bytes
    return offsets[word + 1] - offsets[word]


@helper
def _store_mean(mean: int, members: np.ndarray, count: int, row_bytes: int) -> None:
    for at in range(0, row_bytes, LANE_BYTES):
        total = broadcast(0)
        for member in range(count):
            total += load(members[member] + at)
        store(mean + at, total * broadcast(1 / count))
        store(mean + row_bytes + at, total * broadcast(1 / count))


@helper
def _update_members(mean: int, members: np.ndarray, count: int, row_bytes: int) -> None:
    """Each row gets the whole of the mean's change, as in the authors' programs."""
    for at in range(0, row_bytes, LANE_BYTES):
        change = load(mean + at) - load(mean + row_bytes + at)
        for member in range(count):
            store(members[member] + at, load(members[member] + at) + change)


@helper
def _logit_gradients(
    input_rows: np.ndarray,
    start: int,
    count: int,
    outputs: tuple[int, ...],
    row_bytes: int,
    labels: SimdVector,
    learning_rates: SimdVector,
    out: int,
) -> None:
    """Writes [input, output]: learning rate * (label - sigmoid(input . output))."""
    zero = broadcast(0)
    one = broadcast(1)
    for row in range(count):
        input_row = input_rows[start + row]
        a = b = c = d = e = f = zero
        for at in range(0, row_bytes, LANE_BYTES):
            x = load(input_row + at)
            a = a + x * load(outputs[0] + at)
            b = b + x * load(outputs[1] + at)
            c = c + x * load(outputs[2] + at)
            d = d + x * load(outputs[3] + at)
            e = e + x * load(outputs[4] + at)
            f = f + x * load(outputs[5] + at)
        dots = add_pairs(
            add_pairs(add_pairs(a, b), add_pairs(c, d)), add_pairs(add_pairs(e, f), zero)
        )
        store(out + row * LANE_BYTES, add_pairs(dots, zero) if LANES == 16 else dots)
    for row in range(count):
        # exp(-x) is the 256th power of exp(-x / 256), which three terms of its series give.
        small = load(out + row * LANE_BYTES) * broadcast(-1 / 256)
        power = one + small * (one + small * broadcast(0.5))
        for _ in range(8):
            power = power * power
        store(out + row * LANE_BYTES, learning_rates * (labels - one / (one + power)))


@helper
def _update_rows(
    input_rows: np.ndarray,
    start: int,
    count: int,
    outputs: tuple[int, ...],
    row_bytes: int,
    gradients: int,
) -> None:
    """For input x, output u and their gradient g: x += g u, and u += g x, which d sums up."""
    for at in range(0, row_bytes, LANE_BYTES):
        u0, u1, u2 = load(outputs[0] + at), load(outputs[1] + at), load(outputs[2] + at)
        u3, u4, u5 = load(outputs[3] + at), load(outputs[4] + at), load(outputs[5] + at)
        d0 = d1 = d2 = d3 = d4 = d5 = broadcast(0)
        for row in range(count):
            x_address = input_rows[start + row] + at
            g = gradients + row * LANE_BYTES
            x = load(x_address)
            g0, g1, g2 = load_broadcast(g), load_broadcast(g + 4), load_broadcast(g + 8)
            g3, g4, g5 = load_broadcast(g + 12), load_broadcast(g + 16), load_broadcast(g + 20)
            d0, d1, d2 = d0 + g0 * x, d1 + g1 * x, d2 + g2 * x
            d3, d4, d5 = d3 + g3 * x, d4 + g4 * x, d5 + g5 * x
            store(x_address, x + g0 * u0 + g1 * u1 + g2 * u2 + g3 * u3 + g4 * u4 + g5 * u5)
        _add_at(outputs[0] + at, d0)  # each is loaded again, as two of the six may be one row
        _add_at(outputs[1] + at, d1)
        _add_at(outputs[2] + at, d2)
        _add_at(outputs[3] + at, d3)
        _add_at(outputs[4] + at, d4)
        _add_at(outputs[5] + at, d5)


@helper
def _add_at(address: int, change: SimdVector) -> None:
    store(address, load(address) + change)


@bare_kernel
def _loss_from_gradients(gradients: np.ndarray, count: int, learning_rate: float) -> float:
    """The probability of a right label is 1 - |gradient| / learning rate."""
    loss = 0.0
    for group in range(len(gradients)):
        for row in range(count):
            probability = 1.0  # of all the right labels
            for lane in range(GROUP_SIZE):
                probability *= abs(1 - abs(gradients[group, row, lane]) / learning_rate) + 1e-7
            loss -= np.log(probability)
    return loss


@bare_kernel
def _softmax_step(
    input_row: int,
    outputs: int,
    target: int,
    row_bytes: int,
    learning_rate: float,
    scores: np.ndarray,
) -> float:
    """Returns the loss. `scores` has room for each word, and then for the input's gradient."""
    words = len(scores) - row_bytes
    scores_address = np.int64(scores.ctypes.data)
    input_gradient = scores_address + 4 * words
    for word in range(words):
        total = broadcast(0)
        for at in range(0, row_bytes, LANE_BYTES):
            total += load(input_row + at) * load(outputs + word * row_bytes + at)
        for _ in range(4 if LANES == 16 else 3):
            total = add_pairs(total, total)
        store(scores_address + 4 * word, total)  # the next word's score overwrites the other lanes

    highest = scores[0]
    for word in range(words):
        highest = max(highest, scores[word])
    normaliser = 0.0
    for word in range(words):
        scores[word] = np.exp(scores[word] - highest)
        normaliser += scores[word]

    for at in range(0, row_bytes, LANE_BYTES):
        store(input_gradient + at, broadcast(0))
    for word in range(words):
        label = 1.0 if word == target else 0.0
        gradient = broadcast(learning_rate * (label - scores[word] / normaliser))
        output_row = outputs + word * row_bytes
        for at in range(0, row_bytes, LANE_BYTES):
            _add_at(input_gradient + at, gradient * load(output_row + at))
            _add_at(output_row + at, gradient * load(input_row + at))
    for at in range(0, row_bytes, LANE_BYTES):
        _add_at(input_row + at, load(input_gradient + at))
    return -np.log(scores[target] / normaliser + 1e-30)
