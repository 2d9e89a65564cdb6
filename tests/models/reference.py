"""The learners and the scorer in plain Python, written from the papers and from schemas/scoring.md."""

import math
from collections import Counter, defaultdict

import numpy as np
import xxhash
from scipy.special import expit, log_ndtr, ndtr


def clip(value, limit):
    return max(-limit, min(limit, value))


def truncation(t):
    v = math.exp(-t * t / 2 - log_ndtr(t)) / math.sqrt(2 * math.pi)
    return v, v * (v + t)


def coordinates(event, bits):
    return {"bias": 1, **Counter(hashed % 2**bits for hashed, _, _ in event)}


def ftrl(inputs, labels, alpha, beta, l1, l2):
    z = defaultdict(float)
    n = defaultdict(float)
    for x, y in zip(inputs, labels.tolist(), strict=True):
        w = {
            i: 0
            if abs(z[i]) <= l1
            else -(z[i] - math.copysign(l1, z[i])) / ((beta + n[i] ** 0.5) / alpha + l2)
            for i in x
        }
        p = expit(sum(w[i] * x[i] for i in x))
        yield p
        for i in x:
            g = (p - y) * x[i]
            z[i] += g - w[i] * ((n[i] + g * g) ** 0.5 - n[i] ** 0.5) / alpha
            n[i] += g * g


def gradient_descent(inputs, labels, alpha, beta):
    w = defaultdict(float)
    n = defaultdict(float)
    for x, y in zip(inputs, labels.tolist(), strict=True):
        p = expit(sum(w[i] * x[i] for i in x))
        yield p
        for i in x:
            n[i] += ((p - y) * x[i]) ** 2
            w[i] -= alpha / (beta + n[i] ** 0.5) * (p - y) * x[i]


def adpredictor(inputs, labels, beta, prior_variance):
    mu = defaultdict(float)
    s2 = defaultdict(lambda: prior_variance)
    for x, label in zip(inputs, labels, strict=True):
        total = math.sqrt(beta**2 + sum(s2[i] * x[i] ** 2 for i in x))
        y = 1 if label else -1
        t = sum(mu[i] * x[i] for i in x) / total
        yield ndtr(t)
        v, w = truncation(y * t)
        for i in x:
            mu[i] += y * x[i] * s2[i] / total * v
            s2[i] *= 1 - x[i] ** 2 * s2[i] / total**2 * w


def score(head, rows, event):
    """`rows` maps a slot to its four numbers."""
    terms = [(1, *head["bias"])]
    priors = [*head["priors"], *(cross[2] for cross in head["found"])]
    values = [sum(hashed for hashed, own, _ in event if own == group) % 2**64 for group in range(len(priors))]
    event = event + [
        (xxhash.xxh64_intdigest(values[second].to_bytes(8, "little"), values[first]), group, math.nan)
        for group, (first, second, _) in enumerate(head["found"], len(head["priors"]))
    ]
    # For each group: its part in FTRL's score and in adPredictor's mean, and how much is known of its values.
    by_group = np.zeros((len(priors), 3))
    slots = defaultdict(list)
    for hashed, group, _ in event:
        slots[hashed % 2 ** head["bits"]].append(group)
    for slot, groups in slots.items():
        a, b, c, d = rows.get(slot, [0] * 4)
        ridge, inverse_alpha, precision = priors[min(groups)]
        rate = 1 / (ridge + inverse_alpha * b * b)
        s2 = 1 / (precision + d * d)
        terms.append((len(groups), a * (1 + b * b) * rate, rate, c * (1 + d * d) * s2, s2))
        x, w, _, mu, _ = terms[-1]
        by_group[min(groups)] += x * w, x * mu, x * max(1, 2 * d * d / precision)
    for *weights, own_group, centre, scale in head["slopes"]:
        x = 0
        for _, group, magnitude in event:
            if group == own_group and not math.isnan(magnitude):
                x = clip(x + (magnitude - centre) * scale, 3)
        terms.append((x, *weights))
        by_group[own_group] += x * weights[0], x * weights[2], 0
    x, w, _, mu, s2 = np.array(terms).T
    t = x @ mu / math.sqrt(head["noise"] + x**2 @ s2)
    ftrl = clip(x @ w, 35)
    adpredictor = clip(log_ndtr(t) - log_ndtr(-t), 35)
    base = head["base"]
    level = (ftrl + adpredictor) / 2 - base
    by_group[:, 2] = 4 - 4 / np.maximum(by_group[:, 2], 1) ** 0.25
    units = np.frombuffer(head["network"], "<f4").reshape(-1, 3 + by_group.size).astype(float)
    network = clip(units[:, 0] @ np.maximum(units[:, 1:] @ [1, level, *by_group.ravel()], 0), 4)
    inputs = [1, ftrl - base, adpredictor - base, network, min(level, 0), min(level + 1.5, 0)]
    blend = base + np.dot(head["blend"], inputs)
    return expit([ftrl, adpredictor, clip(blend, 35)])
