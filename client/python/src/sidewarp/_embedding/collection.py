"""TorchRec's EmbeddingBagCollection, with its tables and their optimizer in the server."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import grpc
import torch

from sidewarp import _arrays, _errors
from sidewarp._client import Client
from sidewarp._embedding import bags, rows, upload
from sidewarp._target import ShardBy


class _Step(torch.autograd.Function):
    """Passes `pooled` on, and hands its gradient to `step`."""

    @staticmethod
    def forward(ctx: Any, pooled: torch.Tensor, step: Callable[[torch.Tensor], object]) -> Any:
        ctx.step = step
        # Not a view of the input, so that the caller may change it in place.
        return pooled.detach()

    @staticmethod
    def backward(ctx: Any, grads: torch.Tensor) -> tuple[None, None]:
        ctx.step(grads)
        return None, None


class EmbeddingBagCollection(torch.nn.Module):
    """Takes a KeyedJaggedTensor and returns a KeyedTensor, as TorchRec's does.

    It has no parameters. In training mode the backward pass steps the rows in the server, as
    TorchRec's fused optimizers do. If `model` is being served it is used as it is, and otherwise it
    is made with each table's `init_fn`.

    Args:
        tables: TorchRec's `EmbeddingBagConfig`s.
        optimizer, lr, eps, seed: As for `Client.update`. They are attributes, and may be changed
            between steps.
        shard_by: As for `Client.put_tables`, whenever it loads the model.
        timeout: For each lookup and update, in seconds.
    """

    def __init__(
        self,
        tables: Sequence[Any],
        is_weighted: bool = False,
        *,
        client: Client,
        model: str,
        optimizer: Literal["rowwise_adagrad", "sgd"] = "rowwise_adagrad",
        lr: float = 0.01,
        eps: float = 1e-8,
        seed: int = 0,
        shard_by: ShardBy = "auto",
        timeout: float | None = None,
    ) -> None:
        super().__init__()
        self.client, self.model, self.timeout = client, model, timeout
        self.optimizer, self.lr, self.eps, self.seed = optimizer, lr, eps, seed
        self._shard_by = shard_by
        self._configs = list(tables)
        self._is_weighted = is_weighted
        uses = [(key, table) for table in tables for key in table.feature_names or [table.name]]
        self._keys = [key for key, _ in uses]
        self._tables = [table.name for _, table in uses]
        self._pooling = [table.pooling.name.lower() for _, table in uses]
        self._dims = [table.embedding_dim for _, table in uses]
        self._result_keys = [
            key if self._keys.count(key) == 1 else f"{key}@{table.name}" for key, table in uses
        ]
        if "none" in self._pooling:
            raise _errors.invalid("a table's pooling is NONE; it must be SUM or MEAN")
        try:
            self._check_served_tables()
        except _errors.Error as error:
            if error.code != grpc.StatusCode.NOT_FOUND:
                raise
            self.reset_parameters()

    def embedding_bag_configs(self) -> list[Any]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    def reset_parameters(self) -> None:
        """Serves a new version of the model, drawn by each table's `init_fn`."""
        tables = {}
        for table in self._configs:
            dtype = torch.float32 if table.data_type.name == "FP32" else torch.float16
            tables[table.name] = torch.empty(table.num_embeddings, table.embedding_dim, dtype=dtype)
            table.init_fn(tables[table.name])
        self.client.put_tables(self.model, tables, shard_by=self._shard_by)

    def forward(self, features: bags.Jagged) -> Any:
        from torchrec import KeyedTensor  # Only users of this class need TorchRec.

        trains = self.training and torch.is_grad_enabled()
        result = self.client.lookup(
            self.model,
            self._tables,
            **self._bags(features, trains),
            pooling=self._pooling,
            keep_ids=trains,
            timeout=self.timeout,
        )
        if trains:
            pooled, kept = result
            step = functools.partial(self._step, kept)
            result = _Step.apply(pooled.requires_grad_(), step)  # type: ignore[no-untyped-call]
        return KeyedTensor(keys=self._result_keys, length_per_key=self._dims, values=result)

    def extra_repr(self) -> str:
        return f"model={self.model!r}, tables={[table.name for table in self._configs]}"

    def _bags(self, features: Any, trains: bool) -> dict[str, Any]:
        for key in set(self._keys) - set(features.keys()):
            raise _errors.invalid(f"the features lack {key!r}; they have {features.keys()}")
        once = bags.given_once(features, self._keys)
        parts = [features]
        if features.keys() != self._keys:
            by_key = features.to_dict()
            parts = [by_key[key] for key in self._keys]

        def joined(field: str) -> Any:
            tensors = [getattr(part, field)() for part in parts]
            return torch.cat(tensors) if len(tensors) > 1 else tensors[0]

        weights = None
        if self._is_weighted:
            if features.weights_or_none() is None:
                raise _errors.invalid("the features have no weights; is_weighted needs them")
            weights = joined("weights")
            if trains and weights.requires_grad:
                raise _errors.invalid(
                    "the features' weights require a gradient; Sidewarp computes none for them"
                )
        return {
            "ids": joined("values"),
            "lengths": joined("lengths"),
            "weights": weights,
            "once": once,
        }

    def _step(self, kept: bags.KeptIds, grads: torch.Tensor) -> None:
        self.client.update(
            self.model,
            kept,
            grads=grads,
            optimizer=self.optimizer,
            lr=self.lr,
            eps=self.eps,
            seed=self.seed,
            timeout=self.timeout,
        )

    def _check_served_tables(self) -> None:
        specs = self.client.describe_model(self.model, timeout=self.timeout).tables
        keyed = {spec.name for spec in specs if spec.keyed}
        served = {s.name: (None if s.keyed else s.rows, s.dim) for s in specs}
        wanted = {
            t.name: (None if t.name in keyed else t.num_embeddings, t.embedding_dim)
            for t in self._configs
        }
        if served != wanted or len(wanted) != len(self._configs):
            raise _errors.Error(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"model {self.model!r} has the tables {served}, not {wanted}; unload it, or name "
                "another model",
            )

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, table in self.client.get_tables(self.model).items():
            destination[_weight_name(prefix, name)] = _arrays.to_torch(table.rows)
            if table.keys is not None:
                destination[f"{_weight_name(prefix, name)}.keys"] = _arrays.to_torch(table.keys)

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Serves a new version, whose tables keep their formats and start their moments anew."""
        ours = {key: value for key, value in state_dict.items() if key.startswith(prefix)}
        tables: dict[str, Any] = {}
        keys, absent = {}, []
        specs = self.client.describe_model(self.model).tables
        for spec in specs:
            key = _weight_name(prefix, spec.name)
            needed = [key, f"{key}.keys"] if spec.keyed else [key]
            weight, *given_keys = (ours.pop(name, None) for name in needed)
            if lacking := [name for name in needed if name not in state_dict]:
                missing_keys += lacking
                absent.append(spec.name)
                continue
            source = rows.in_memory(key, weight)
            width = spec.row_bytes if source.dtype == _arrays.UINT8 else spec.dim
            shape = (source.shape[0] if spec.keyed else spec.rows, width)
            if source.shape != shape:
                error_msgs.append(f"{key} has shape {source.shape}; the table has {shape}")
                return
            options = upload.stated_options(spec) | {"quantize": spec.format}
            tables[spec.name] = dataclasses.replace(source, options=options)
            keys[spec.name] = given_keys[0] if spec.keyed else None
        unexpected_keys += ours
        if tables:
            if absent:
                tables |= self.client.get_tables(self.model, absent)
            self.client.put_tables(self.model, tables, keys=keys, shard_by=self._shard_by)


def _weight_name(prefix: str, table: str) -> str:
    return f"{prefix}embedding_bags.{table}.weight"
