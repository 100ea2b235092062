"""word2vec's steps over a stretch of text. Threads share the tables without locks.

A few inputs at a time meet the same negatives (Ji et al. 2016), so that six output rows stay in
registers while those inputs pass by.
"""

from typing import Any, NamedTuple

import numpy as np

from ....transforms.text.kernels.arrays import Ragged
from ....transforms.text.kernels.jit import bare_kernel, helper
from ....transforms.text.kernels.random import mix
from ....transforms.text.words.lines import END
from .lanes import LANE_BYTES, LANES, add_pairs, fetch, load, load_one, new_rows, spread, store
from .sampling import Noise, draw_noise

GROUP = 6  # output rows that are worked on together
LOSS_EVERY = 16  # steps, since a logarithm costs as much as a step
FETCH_AHEAD = 2  # words


class Network(NamedTuple):
    inputs: np.ndarray
    outputs: np.ndarray
    pieces: Ragged  # the input rows whose mean is each word. No values, if a word is its own row
    most_pieces: int
    noise: Noise
    window: int
    negatives: int  # 0 for the full softmax
    is_cbow: bool
    sharing: int  # most inputs that meet the same negatives


class _Scratch(NamedTuple):
    means: np.ndarray  # each twice, so that what it has learned can be handed back to its rows
    rows: np.ndarray  # the addresses of a centre's inputs
    members: np.ndarray  # those of a mean's rows
    targets: np.ndarray  # those of the outputs: the centre's, then the negatives'
    coming: np.ndarray  # the next negatives, which are being fetched
    labels: np.ndarray
    rates: np.ndarray  # 0 for an output that is only padding, or a negative that is the centre
    slopes: np.ndarray
    scores: np.ndarray


def train_windows(ids: np.ndarray, net: Network, rate: float, seed: int) -> tuple[float, int]:
    """`ids` start and end with END. Gives the summed loss of some predictions, and their number."""
    return _train(ids, net, _scratch_for(net), rate, seed)


def train_pairs(
    pairs: np.ndarray, net: Network, noise: Noise, first: int, rate: float, seed: int
) -> None:
    """Each is an input row and an output row. Negatives are the rows from `first` on."""
    _train_pairs(np.ascontiguousarray(pairs), net, noise, first, _scratch_for(net), rate, seed)


def _scratch_for(net: Network) -> _Scratch:
    ring, groups, width = 2 * net.window + 1, net.negatives // GROUP + 1, net.inputs.shape[1]
    sizes = ring, max(ring, net.most_pieces), groups * GROUP, net.negatives
    labels, rates = np.zeros((2, groups, LANES), np.float32)
    labels[0, 0] = 1
    rows, members, targets, coming = (np.empty(size, np.int64) for size in sizes)
    slopes = np.zeros((groups, ring, LANES), np.float32)
    scores = np.empty(0 if net.negatives else len(net.outputs) + 4 * width, np.float32)
    return _Scratch(
        new_rows(2 * ring, width), rows, members, targets, coming, labels, rates, slopes, scores
    )


@bare_kernel
def _train_pairs(
    pairs: np.ndarray,
    net: Network,
    noise: Noise,
    first: int,
    scratch: _Scratch,
    rate: float,
    seed: int,
) -> None:
    size, negatives, (thresholds, aliases) = net.inputs.strides[0], net.negatives, noise
    inputs, outputs = np.int64(net.inputs.ctypes.data), np.int64(net.outputs.ctypes.data)
    _, rows, _, targets, coming, labels, rates, slopes, _ = scratch
    for place in range(negatives):
        coming[place] = first + draw_noise(thresholds, aliases, mix(~seed, place))
    for at in range(len(pairs)):
        ahead = min(at + FETCH_AHEAD, len(pairs) - 1)
        _fetch_row(inputs + pairs[ahead, 0] * size, size)
        _fetch_row(outputs + pairs[ahead, 1] * size, size)
        rows[0], centre = inputs + pairs[at, 0] * size, outputs + pairs[at, 1] * size
        _aim(centre, outputs, size, targets, coming, rates, rate)
        for place in range(negatives):
            bits = mix(~seed, (at + 1) * negatives + place + 1)
            coming[place] = first + draw_noise(thresholds, aliases, bits)
            _fetch_row(outputs + coming[place] * size, size)
        _learn(rows, 0, 1, targets, size, labels, rates, slopes)


@bare_kernel
def _train(
    ids: np.ndarray, net: Network, scratch: _Scratch, rate: float, seed: int
) -> tuple[float, int]:
    size, window, negatives = net.inputs.strides[0], net.window, net.negatives
    inputs, outputs = np.int64(net.inputs.ctypes.data), np.int64(net.outputs.ctypes.data)
    means, rows, members, targets, coming, labels, rates, slopes, scores = scratch
    (offsets, pieces), (thresholds, aliases) = net.pieces, net.noise
    first_mean, ring = np.int64(means.ctypes.data), len(rows)
    for place in range(negatives):
        coming[place] = draw_noise(thresholds, aliases, mix(~seed, place))
    loss, counted, steps = 0.0, 0, 0

    for at in range(-window, len(ids) + window):
        if len(pieces) and 0 <= at + window < len(ids) and ids[at + window] != END:
            count = _addresses(offsets, pieces, ids[at + window], inputs, size, members)
            _take_mean(first_mean + (at + window) % ring * 2 * size, members, count, size)
        if at + window + FETCH_AHEAD < len(ids) and ids[at + window + FETCH_AHEAD] != END:
            word = ids[at + window + FETCH_AHEAD]
            _fetch_row(outputs + word * size, size)
            if not len(pieces):
                _fetch_row(inputs + word * size, size)
            else:
                for piece in range(offsets[word], offsets[word + 1]):
                    _fetch_row(inputs + pieces[piece] * size, size)

        count = 0
        if 0 <= at < len(ids) and ids[at] != END:
            radius = 1 + np.int64(mix(seed, at) >> np.uint64(1)) % window
            for direction in (-1, 1):
                for other in range(at + direction, at + direction * (radius + 1), direction):
                    if ids[other] == END:
                        break
                    own, mean = inputs + ids[other] * size, first_mean + other % ring * 2 * size
                    rows[count] = mean if len(pieces) else own
                    count += 1
        context = count
        if count and net.is_cbow:
            for row in range(count):
                members[row] = rows[row]
            _take_mean(first_mean, members, count, size)
            rows[0], count = first_mean, 1

        for start in range(0, count, net.sharing):
            some, centre = min(net.sharing, count - start), outputs + ids[at] * size
            if not negatives:
                for row in rows[start : start + some]:
                    loss += _softmax_step(row, outputs, ids[at], size, rate, scores)
                counted += some
                continue
            _aim(centre, outputs, size, targets, coming, rates, rate)
            for place in range(negatives):
                bits = mix(~seed, (steps + 1) * negatives + place + 1)
                coming[place] = draw_noise(thresholds, aliases, bits)
                _fetch_row(outputs + coming[place] * size, size)
            _learn(rows, start, some, targets, size, labels, rates, slopes)
            if steps % LOSS_EVERY == 0:
                loss, counted = loss + _loss_of(slopes, some, rate), counted + some
            steps += 1

        if context and net.is_cbow:
            _hand_back(first_mean, members, context, size)
        if len(pieces) and 0 <= at - window < len(ids) and ids[at - window] != END:
            count = _addresses(offsets, pieces, ids[at - window], inputs, size, members)
            _hand_back(first_mean + (at - window) % ring * 2 * size, members, count, size)
    return loss, counted


@helper
def _aim(
    centre: int,
    outputs: int,
    size: int,
    targets: np.ndarray,
    negatives: np.ndarray,
    rates: np.ndarray,
    rate: float,
) -> None:
    for place in range(len(targets)):
        targets[place], live = centre, place == 0
        if 0 < place <= len(negatives):
            targets[place] = outputs + negatives[place - 1] * size
            live = targets[place] != centre
        rates[place // GROUP, place % GROUP] = rate * live


@helper
def _learn(
    rows: np.ndarray,
    start: int,
    count: int,
    targets: np.ndarray,
    size: int,
    labels: np.ndarray,
    rates: np.ndarray,
    slopes: np.ndarray,
) -> None:
    for group in range(len(labels)):
        aims = np.int64(labels.ctypes.data) + group * LANE_BYTES
        gains = np.int64(rates.ctypes.data) + group * LANE_BYTES
        found = np.int64(slopes.ctypes.data) + group * len(rows) * LANE_BYTES
        six = _six(targets, group * GROUP)
        _find_slopes(rows, start, count, six, size, load(aims), load(gains), found)
        _descend(rows, start, count, six, size, found)


@helper
def _six(targets: np.ndarray, at: int) -> tuple[int, ...]:
    a, b, c = targets[at], targets[at + 1], targets[at + 2]
    return a, b, c, targets[at + 3], targets[at + 4], targets[at + 5]


@helper
def _fetch_row(row: int, size: int) -> None:
    for at in range(0, size + 64 - LANE_BYTES, 64):
        fetch(row + at)


@helper
def _addresses(
    offsets: np.ndarray, pieces: np.ndarray, word: int, table: int, size: int, out: np.ndarray
) -> int:
    for at in range(offsets[word], offsets[word + 1]):
        out[at - offsets[word]] = table + pieces[at] * size
    return offsets[word + 1] - offsets[word]


@helper
def _take_mean(mean: int, rows: np.ndarray, count: int, size: int) -> None:
    for at in range(0, size, LANE_BYTES):
        total = spread(0)
        for row in range(count):
            total += load(rows[row] + at)
        store(mean + at, total * spread(1 / count))
        store(mean + size + at, total * spread(1 / count))


@helper
def _hand_back(mean: int, rows: np.ndarray, count: int, size: int) -> None:
    """Each row gets the whole of the mean's change, as in the authors' programs."""
    for at in range(0, size, LANE_BYTES):
        change = load(mean + at) - load(mean + size + at)
        for row in range(count):
            store(rows[row] + at, load(rows[row] + at) + change)


@helper
def _find_slopes(
    rows: np.ndarray,
    start: int,
    count: int,
    six: tuple[int, ...],
    size: int,
    labels: Any,
    rates: Any,
    out: int,
) -> None:
    """[input, output]: rate (label - sigmoid(input . output))."""
    zero, one = spread(0), spread(1)
    for row in range(count):
        own = rows[start + row]
        a = b = c = d = e = f = zero
        for at in range(0, size, LANE_BYTES):
            x = load(own + at)
            a = a + x * load(six[0] + at)
            b = b + x * load(six[1] + at)
            c = c + x * load(six[2] + at)
            d = d + x * load(six[3] + at)
            e = e + x * load(six[4] + at)
            f = f + x * load(six[5] + at)
        dots = add_pairs(
            add_pairs(add_pairs(a, b), add_pairs(c, d)), add_pairs(add_pairs(e, f), zero)
        )
        store(out + row * LANE_BYTES, add_pairs(dots, zero) if LANES == 16 else dots)
    for row in range(count):
        # exp(-x) is the 256th power of exp(-x / 256), which three terms of its series give.
        small = load(out + row * LANE_BYTES) * spread(-1 / 256)
        power = one + small * (one + small * spread(0.5))
        for _ in range(8):
            power = power * power
        store(out + row * LANE_BYTES, rates * (labels - one / (one + power)))


@helper
def _descend(
    rows: np.ndarray, start: int, count: int, six: tuple[int, ...], size: int, slopes: int
) -> None:
    for at in range(0, size, LANE_BYTES):
        u0, u1, u2 = load(six[0] + at), load(six[1] + at), load(six[2] + at)
        u3, u4, u5 = load(six[3] + at), load(six[4] + at), load(six[5] + at)
        d0 = d1 = d2 = d3 = d4 = d5 = spread(0)
        for row in range(count):
            place, own = rows[start + row] + at, slopes + row * LANE_BYTES
            x = load(place)
            s0, s1, s2 = load_one(own), load_one(own + 4), load_one(own + 8)
            s3, s4, s5 = load_one(own + 12), load_one(own + 16), load_one(own + 20)
            d0, d1, d2 = d0 + s0 * x, d1 + s1 * x, d2 + s2 * x
            d3, d4, d5 = d3 + s3 * x, d4 + s4 * x, d5 + s5 * x
            store(place, x + s0 * u0 + s1 * u1 + s2 * u2 + s3 * u3 + s4 * u4 + s5 * u5)
        _add(six[0] + at, d0)  # two of the six may be one row
        _add(six[1] + at, d1)
        _add(six[2] + at, d2)
        _add(six[3] + at, d3)
        _add(six[4] + at, d4)
        _add(six[5] + at, d5)


@helper
def _add(address: int, change: Any) -> None:
    store(address, load(address) + change)


@bare_kernel
def _loss_of(slopes: np.ndarray, count: int, rate: float) -> float:
    loss = 0.0
    for group in range(len(slopes)):
        for row in range(count):
            chance = 1.0  # of all the right answers
            for lane in range(GROUP):
                chance *= abs(1 - abs(slopes[group, row, lane]) / rate) + 1e-7
            loss -= np.log(chance)
    return loss


@bare_kernel
def _softmax_step(
    own: int, outputs: int, target: int, size: int, rate: float, scores: np.ndarray
) -> float:
    """`scores` has room for each word, and then for the gradient of the input."""
    words, first = len(scores) - size, np.int64(scores.ctypes.data)
    for word in range(words):
        total = spread(0)
        for at in range(0, size, LANE_BYTES):
            total += load(own + at) * load(outputs + word * size + at)
        for _ in range(4 if LANES == 16 else 3):
            total = add_pairs(total, total)
        store(first + 4 * word, total)  # the next word's writes over the other lanes
    highest, whole = scores[0], 0.0
    for word in range(words):
        highest = max(highest, scores[word])
    for word in range(words):
        scores[word] = np.exp(scores[word] - highest)
        whole += scores[word]
    for at in range(0, size, LANE_BYTES):
        store(first + 4 * words + at, spread(0))
    for word in range(words):
        slope = spread(rate * ((word == target) - scores[word] / whole))
        for at in range(0, size, LANE_BYTES):
            _add(first + 4 * words + at, slope * load(outputs + word * size + at))
            _add(outputs + word * size + at, slope * load(own + at))
    for at in range(0, size, LANE_BYTES):
        _add(own + at, load(first + 4 * words + at))
    return -np.log(scores[target] / whole + 1e-30)
