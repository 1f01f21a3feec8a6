"""The models that triton_bench.py has Triton's Python backend serve."""

from pathlib import Path

import numpy as np
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, arguments):
        tables = np.load(Path(arguments["model_repository"]).parents[1] / "tables.npy")
        count, rows, dim = tables.shape
        self._rows = tables.reshape(-1, dim)
        self._first_rows = np.arange(count)[:, None] * rows
        self._zeros = np.zeros((1, count * dim), np.float32)
        self._looks_up = arguments["model_name"] == "lookup"

    def execute(self, requests):
        """Each request has one sample, and one gather serves them all."""
        results = [self._zeros] * len(requests)
        if self._looks_up:
            ids = [backend.get_input_tensor_by_name(each, "ids").as_numpy() for each in requests]
            gathered = self._rows.take(np.concatenate(ids) + self._first_rows, axis=0)
            results = gathered.sum(axis=2).reshape(len(requests), 1, -1)
        return [backend.InferenceResponse([backend.Tensor("out", out)]) for out in results]
