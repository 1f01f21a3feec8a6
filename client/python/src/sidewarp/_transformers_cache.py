"""A Transformers cache whose keys and values are in Sidewarp.

A model hands its cache the new keys and values, and passes what it gets back to its attention
function. So the cache returns stand-ins that have a shape but no data, and carry the new tokens to
our attention function, which appends and attends in one call.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import Cache, CacheLayerMixin

from sidewarp import _arrays, _errors
from sidewarp._arrays import DTypeLike
from sidewarp._client import Client
from sidewarp._kv.cache import KvCache

# The names that `register` has given to our attention function.
implementations: set[str] = set()
_TAG = "sidewarp_new_tokens"


class _Layer(CacheLayerMixin):
    is_sliding = False
    is_croppable = True
    supports_early_init = False

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # [batch, positions]: which of them the server has. Padding is not sent.
        self.stored = torch.zeros(0, 0, dtype=torch.bool)

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        """The server's caches are opened by SidewarpCache, for all layers at once."""

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        raise _errors.invalid(
            "the model updates a layer of the cache directly; it cannot be served"
        )

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_seq_length() + query_length, 0

    def get_seq_length(self) -> int:
        return self.stored.shape[1]

    def get_max_length(self) -> int:
        return -1


class SidewarpCache(Cache):
    """Pass it to a decoder whose attention implementation is from `register`.

    Each sequence of the batch gets a `KvCache`, and one call a layer steps them all. It is a
    context manager, and is also released when garbage-collected.

    Args:
        config: The model's.
        dtype: How keys and values are stored. By default as the model makes them.
        timeout: For each call but the steps, which have that of `register`.
        options: More arguments of `Client.kv_cache`, such as `k_scale`, `lease` or `device`.
    """

    def __init__(
        self,
        client: Client,
        config: Any,
        *,
        dtype: "DTypeLike | None" = None,
        timeout: float | None = None,
        **options: Any,
    ) -> None:
        self._config = config.get_text_config(decoder=True)
        self._layers = [_Layer() for _ in range(self._config.num_hidden_layers)]
        super().__init__(layers=list(self._layers))
        self._client = client
        self._storage = None if dtype is None else _arrays.numpy_dtype("dtype", dtype)
        self._timeout = timeout
        self._options = options
        self._sequences: list[KvCache] = []

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if (name := self._config._attn_implementation) not in implementations:
            raise _errors.invalid(
                f"the model's attention implementation is {name!r}; a SidewarpCache needs the one "
                "from sidewarp.transformers.register"
            )
        batch, heads, count, _ = key_states.shape
        if not self._sequences:
            self._open(key_states, value_states)
        if batch != len(self._sequences):
            raise _errors.invalid(
                f"the batch has {batch} sequences; it must have the cache's {len(self._sequences)}"
            )
        layer = self._layers[layer_idx]
        new = NewTokens(self._client, self._sequences, layer_idx, layer)
        new.k, new.v = (x.to(self._sent_type(x.dtype)) for x in (key_states, value_states))
        length = layer.get_seq_length() + count
        keys, values = (
            x.new_empty((batch, heads, length, x.shape[3]), device="meta")
            for x in (key_states, value_states)
        )
        for stand_in in (keys, values):
            setattr(stand_in, _TAG, new)
        return keys, values

    def fork(self) -> "SidewarpCache":
        """A cache with the same contents, which shares this one's pages. So is a deep copy."""
        child = copy.copy(self)
        child._layers = [copy.copy(layer) for layer in self._layers]
        child.layers = list(child._layers)
        child._sequences = [kv.fork(timeout=self._timeout) for kv in self._sequences]
        return child

    def __deepcopy__(self, memo: object) -> "SidewarpCache":
        return self.fork()

    def crop(self, tokens_to_remove: int) -> None:
        """Drops that many tokens from the end if it is negative, and otherwise keeps that many."""
        if tokens_to_remove == 0:
            return
        for layer in self._layers:
            layer.stored = layer.stored[:, :tokens_to_remove]
        for kv, stored in zip(self._sequences, self._layers[0].stored, strict=True):
            kv.truncate(int(stored.sum()), timeout=self._timeout)

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(torch.arange(len(self._sequences)).repeat_interleave(repeats))

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        if not self._sequences:
            return
        rows = torch.arange(len(self._sequences))[torch.as_tensor(indices).cpu()]
        unused = dict(enumerate(self._sequences))
        self._sequences = [
            unused.pop(row) if row in unused else self._sequences[row].fork(timeout=self._timeout)
            for row in rows.tolist()
        ]
        for layer in self._layers:
            layer.stored = layer.stored[rows]
        for kv in unused.values():
            kv.close()

    def reset(self) -> None:
        """Frees the pages. The cache is then empty, and can be used again."""
        for kv in self._sequences:
            kv.close()
        self._sequences = []
        for layer in self._layers:
            layer.stored = torch.zeros(0, 0, dtype=torch.bool)

    def __enter__(self) -> "SidewarpCache":
        return self

    def __exit__(self, *_: object) -> None:
        self.reset()

    def _sent_type(self, dtype: torch.dtype) -> torch.dtype:
        if self._storage is None:
            return dtype
        if self._storage != _arrays.FLOAT8:
            return _arrays.torch_dtype(self._storage)
        return torch.float16 if dtype == torch.float16 else torch.bfloat16

    def _open(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        options = self._options.copy()
        sequences = []
        for _ in keys:
            kv = self._client.kv_cache(
                layers=len(self._layers),
                kv_heads=keys.shape[1],
                head_dim=keys.shape[3],
                value_dim=values.shape[3],
                dtype=keys.dtype if self._storage is None else self._storage,
                timeout=self._timeout,
                **options,
            )
            options |= {"device": None, "beside": kv}
            sequences.append(kv)
        self._sequences = sequences
        for layer in self._layers:
            layer.stored = torch.zeros(len(sequences), 0, dtype=torch.bool)


class NewTokens:
    """What a layer is about to append."""

    k: torch.Tensor  # [batch, heads, tokens, dim]
    v: torch.Tensor

    def __init__(
        self, client: Client, sequences: Sequence[KvCache], index: int, layer: _Layer
    ) -> None:
        self._client = client
        self._sequences = sequences
        self._index = index
        self._layer = layer
        self._start = layer.get_seq_length()

    def attend(
        self,
        query: torch.Tensor,
        causal: bool,
        mask: torch.Tensor | None,
        sliding_window: int | None,
        options: dict[str, Any],
    ) -> torch.Tensor:
        """Takes [batch, heads, tokens, dim], and returns [batch, tokens, heads, dim]."""
        batch, heads, count, _ = query.shape
        stored = self._layer.stored
        # Some models attend again, in a later layer, to what an earlier one has appended.
        appends = stored.shape[1] == self._start
        shown = None
        real = torch.ones(batch, count, dtype=torch.bool)
        if mask is not None:
            mask = mask.cpu().expand(batch, -1, count, -1)
            shown = mask if mask.dtype == torch.bool else mask > torch.finfo(mask.dtype).min
            # Padding is what does not see itself.
            real = shown[..., self._start :].diagonal(dim1=2, dim2=3).any(1)
        if appends:
            stored = torch.cat([stored, real], dim=1)
        real = stored[:, self._start :]
        needed = torch.tensor(True) if shown is None else (shown.any(1) & real[..., None]).any(1)
        if (needed & ~stored).any():
            raise _errors.invalid(
                "the attention mask shows a token that was padding when it was cached; it must "
                "hide those for good"
            )

        tensors = (query.to(self.k.dtype), *((self.k, self.v) if appends else ()))
        packed = [x.transpose(1, 2)[real] for x in tensors]
        counts = real.sum(1).tolist()
        if mask is not None and not _is_causal(mask, stored, count, sliding_window):
            out = self._attend_singly(packed, counts, mask, stored, options | {"causal": causal})
        else:
            left = None if mask is None or sliding_window is None else sliding_window - 1
            out = self._client.attend(
                self._sequences,
                self._index,
                *packed,
                queries=counts,
                causal=causal or mask is not None,
                window=(left, None),
                **options,
            )
        self._layer.stored = stored
        padded = query.new_zeros(batch, count, heads, out.shape[2])
        padded[real] = out.to(query.dtype)
        return padded

    def _attend_singly(
        self,
        packed: list[torch.Tensor],
        counts: list[int],
        mask: torch.Tensor,
        stored: torch.Tensor,
        options: dict[str, Any],
    ) -> torch.Tensor:
        """A call with a mask takes one sequence."""
        outs = []
        parts = zip(*(tensor.split(counts) for tensor in packed), strict=True)
        for kv, qkv, own_mask, own in zip(self._sequences, parts, mask, stored, strict=True):
            own_mask = own_mask[:, own[self._start :]][..., own]
            outs.append(kv.attend(self._index, *qkv, mask=own_mask, **options))
        return torch.cat(outs)


def _is_causal(mask: torch.Tensor, stored: torch.Tensor, count: int, window: int | None) -> bool:
    """Whether, among the stored tokens, `mask` shows just what `causal` and a window would."""
    if mask.dtype != torch.bool:
        return False
    positions = stored.cumsum(1, dtype=torch.int32)
    keys, queries = positions[:, None], positions[:, -count:, None]
    expected = (keys <= queries) & stored[:, None]
    if window is not None:
        expected &= keys > queries - window
    return not ((mask != expected[:, None]).any(3).any(1) & stored[:, -count:]).any()


def new_tokens_of(key: torch.Tensor, value: torch.Tensor) -> NewTokens:
    new: NewTokens | None = getattr(key, _TAG, None)
    if new is None or getattr(value, _TAG, None) != new:
        raise _errors.invalid(
            "the model changes its keys or values after caching them; a SidewarpCache needs them "
            "passed to attention as they are"
        )
    return new
