"""The ops in float64, one row at a time, and the accuracy that results are held to."""

import itertools

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT8 = np.dtype(ml_dtypes.float8_e4m3fn)


def _product(matrix, vector, working_type, order):
    """Plain float32 code adds term after term in float32. Narrower types have wider sums."""
    if working_type != np.float32 or not matrix.size:
        return matrix @ vector
    return np.cumsum((matrix * vector)[:, ::order], axis=1, dtype=np.float32)[:, -1]


def _to_bits(x, bits):
    """Rounds to so many significant bits, whatever the size."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.round(fraction * 2.0**bits), exponent - bits)


def _head(
    q, k, v, working_type, order, weight_bits, *, position, sides, scale, softcap, mask, slope, sink
):
    """One head of one sequence. Each intermediate result is rounded to `working_type`."""

    def rounded(x):
        return np.asarray(x).astype(working_type).astype(np.float64)

    out = np.zeros((len(q), v.shape[1]))
    lse = np.full(len(q), -np.inf)
    for i, query in enumerate(q):
        ahead = np.arange(len(k)) - (position + i)
        seen = (-ahead <= sides[0]) & (ahead <= sides[1]) & (mask[i] != -np.inf)
        scores = rounded(rounded(_product(k[seen], query, working_type, order)) * scale)
        if softcap:
            scores = rounded(softcap * np.tanh(scores / softcap))
        scores = rounded(scores + mask[i, seen] - slope * np.abs(ahead[seen]))
        logits = np.append(scores, sink)
        if (top := logits.max()) != -np.inf:
            terms = rounded(np.exp(rounded(logits - top)))
            total = rounded(terms.sum())
            lse[i] = top + np.log(total)
            weights = _to_bits(rounded(terms[:-1] / total), weight_bits)
            out[i] = rounded(_product(v[seen].T, weights, working_type, order))
    return out, lse


def _packed_attention(q, k, v, starts_q, starts_k, **options):
    parts = [
        attention(q[None, q0:q1], k[None, k0:k1], v[None, k0:k1], **options)
        for (q0, q1), (k0, k1) in zip(
            itertools.pairwise(starts_q), itertools.pairwise(starts_k), strict=True
        )
    ]
    return np.concatenate([o[0] for o, _ in parts]), np.concatenate([s[0] for _, s in parts], 1)


def attention(q, k, v, *, layout="bshd", cu_seqlens_q=None, cu_seqlens_k=None, **options):
    """Returns (out, lse). Takes the client's options, and `working_type` to round every step to."""
    if cu_seqlens_q is not None:
        return _packed_attention(q, k, v, cu_seqlens_q, cu_seqlens_k, **options)
    axes = (0, 2, 1, 3) if layout == "bshd" else (0, 1, 2, 3)
    q, k, v = (
        x.astype(np.float64).transpose(axes) * options.pop(f"{name}_descale", 1)
        for name, x in zip("qkv", (q, k, v), strict=True)
    )
    with np.errstate(all="ignore"):
        out, lse = _batched_attention(q, k, v, **options)
    return out.transpose(axes), lse


def _batched_attention(
    q,
    k,
    v,
    *,
    causal=False,
    q_offset=None,
    window=(None, None),
    scale=None,
    softcap=None,
    mask=0.0,
    alibi_slopes=None,
    sinks=None,
    working_type=np.float64,
    order=1,
    weight_bits=53,
):
    batch, heads, queries, dim = q.shape
    keys = k.shape[2]
    left, right = (np.inf if side is None else side for side in window)
    mask = np.asarray(mask)
    bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
    bias = np.broadcast_to(bias, (batch, heads, queries, keys))
    out = np.zeros((batch, heads, queries, v.shape[3]))
    lse = np.zeros((batch, heads, queries))
    for b, h in np.ndindex(batch, heads):
        shared = h * k.shape[1] // heads
        out[b, h], lse[b, h] = _head(
            q[b, h],
            k[b, shared],
            v[b, shared],
            working_type,
            order,
            weight_bits,
            position=keys - queries if q_offset is None else q_offset,
            sides=(left, min(right, 0) if causal else right),
            scale=1 / np.sqrt(dim) if scale is None else scale,
            softcap=softcap,
            mask=bias[b, h],
            slope=0 if alibi_slopes is None else alibi_slopes[h],
            sink=-np.inf if sinks is None else sinks[h],
        )
    return out, lse


def assert_attention(out, lse, q, k, v, *, lse_error=1e-4, weight_bits=53, **options):
    """At most twice the error of plain attention in the output's type, plus one last place."""
    assert out.dtype == (BFLOAT16 if q.dtype == FLOAT8 else q.dtype)
    exact, exact_lse = attention(q, k, v, **options)
    # Over few rows, one order of float32 sums can be so lucky that the other would fail against it.
    orders = (1, -1) if out.dtype == np.float32 else (1,)
    options |= {"working_type": out.dtype, "weight_bits": weight_bits}
    plain = np.array([attention(q, k, v, **options, order=o)[0] for o in orders])
    last_place = float(ml_dtypes.finfo(out.dtype).eps) * np.abs(exact).max(initial=0)
    allowed = 2 * np.abs(plain - exact).max(initial=0) + last_place
    np.testing.assert_allclose(out.astype(np.float64), exact, rtol=0, atol=allowed, strict=True)
    if lse is not None:
        assert (lse.dtype, lse.shape) == (np.float32, exact_lse.shape)
        np.testing.assert_allclose(lse, exact_lse, rtol=1e-4, atol=lse_error)


def lookup(tables, features, ids, lengths, *, weights=None, pooling="sum", padding_id=None):
    """Returns the result and how many ids were outside their tables, which it skips."""
    batch = len(lengths) // len(features)
    modes = [pooling] * len(features) if isinstance(pooling, str) else pooling
    entries = zip(ids, itertools.repeat(1.0) if weights is None else weights, strict=False)
    sizes = iter(lengths)
    columns, skipped = [], 0
    for feature, mode in zip(features, modes, strict=True):
        table = tables[feature]
        pooled = np.zeros((batch, table.shape[1]))
        for sample in range(batch):
            bag = [(i, w) for i, w in itertools.islice(entries, next(sizes)) if i != padding_id]
            rows = [table[i].astype(np.float64) * w for i, w in bag if 0 <= i < len(table)]
            skipped += len(bag) - len(rows)
            if rows:
                pooled[sample] = getattr(np, mode)(rows, axis=0)
        columns.append(pooled)
    return np.hstack(columns), skipped


def update(tables, moments, features, ids, lengths, *, grads, optimizer, lr, eps, **options):
    """One step in place. A lookup is linear, so that of an identity gives each row's share."""
    identities = {name: np.eye(len(table)) for name, table in tables.items()}
    shares, _ = lookup(identities, features, ids, lengths, **options)
    sums = {name: np.zeros(table.shape) for name, table in tables.items()}
    for name in features:
        share, shares = np.hsplit(shares, [tables[name].shape[0]])
        grad, grads = np.hsplit(grads, [tables[name].shape[1]])
        sums[name] += share.T @ grad
    for name, grad in sums.items():
        if optimizer == "sgd":
            tables[name] -= lr * grad
        else:
            moments[name] += np.mean(grad**2, axis=1)
            tables[name] -= lr * grad / (np.sqrt(moments[name]) + eps)[:, None]
