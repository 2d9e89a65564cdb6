"""The learners and the scorer in plain Python, written from the papers and from schemas/scoring.md."""

import math
from collections import Counter, defaultdict

import numpy as np
from scipy.special import expit, log_ndtr, ndtr


def clip(value, limit):
    return max(-limit, min(limit, value))


def truncation(t):
    v = math.exp(-t * t / 2 - log_ndtr(t)) / math.sqrt(2 * math.pi)
    return v, v * (v + t)


def coordinates(event, bits):
    return {"bias": 1, **Counter(hashed % 2**bits for hashed, _, _ in event)}


def ftrl(inputs, labels, alpha, beta, l1, l2):
    z, n = defaultdict(float), defaultdict(float)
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
    w, n = defaultdict(float), defaultdict(float)
    for x, y in zip(inputs, labels.tolist(), strict=True):
        p = expit(sum(w[i] * x[i] for i in x))
        yield p
        for i in x:
            n[i] += ((p - y) * x[i]) ** 2
            w[i] -= alpha / (beta + n[i] ** 0.5) * (p - y) * x[i]


def adpredictor(inputs, labels, beta, prior_variance):
    mu, s2 = defaultdict(float), defaultdict(lambda: prior_variance)
    for x, label in zip(inputs, labels, strict=True):
        total, y = math.sqrt(beta**2 + sum(s2[i] * x[i] ** 2 for i in x)), 1 if label else -1
        t = sum(mu[i] * x[i] for i in x) / total
        yield ndtr(t)
        v, w = truncation(y * t)
        for i in x:
            mu[i] += y * x[i] * s2[i] / total * v
            s2[i] *= 1 - x[i] ** 2 * s2[i] / total**2 * w


def score(head, rows, event):
    """`rows` maps a slot to its four numbers."""
    terms, slots = [(1, *head["bias"])], defaultdict(list)
    for hashed, group, _ in event:
        slots[hashed % 2 ** head["bits"]].append(group)
    for slot, groups in slots.items():
        (a, b, c, d), (ridge, slowing, precision) = rows.get(slot, [0] * 4), head["priors"][min(groups)]
        rate, s2 = 1 / (ridge + slowing * b * b), 1 / (precision + d * d)
        terms.append((len(groups), a * (1 + b * b) * rate, rate, c * (1 + d * d) * s2, s2))
    for *weights, own_group, centre, scale in head["slopes"]:
        x = 0
        for _, group, magnitude in event:
            if group == own_group and not math.isnan(magnitude):
                x = clip(x + (magnitude - centre) * scale, 3)
        terms.append((x, *weights))
    x, w, _, mu, s2 = np.array(terms).T
    t = x @ mu / math.sqrt(head["noise"] + x**2 @ s2)
    first, second, base = clip(x @ w, 35), clip(log_ndtr(t) - log_ndtr(-t), 35), head["base"]
    level = (first + second) / 2 - base
    mixed = base + np.dot(head["blend"], [1, first - base, second - base, min(level, 0), min(level + 1.5, 0)])
    return expit([first, second, clip(mixed, 35)])
