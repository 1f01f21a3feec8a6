"""A shorter way for a decode loop, whose steps differ only in their data.

Making a step takes Python as long as the GPU takes to run it. So once a small one has succeeded on
the lane, its message and layout are kept there for those with the same shapes and options.
"""

from typing import Any

from sidewarp import _arrays, _deadlines, _errors
from sidewarp._kv import step
from sidewarp._kv.ledger import Ledger
from sidewarp._lane.lane import Lane
from sidewarp._lane.routine import Routine
from sidewarp._router import Router

# The options that add no tensor and no result.
_REPEATABLE = frozenset(("causal", "q_offset", "window", "scale", "softcap", "round_mode"))
_PLAIN_TYPES = frozenset((bool, int, float, str, type(None)))
_MOST_ROUTINES = 64


def attend(router: Router, cache: Ledger, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """As `step.attend` and then `step.run`."""
    if len(args) != 4:
        return step.run(router, step.attend((cache,), *args, **options))
    layer, q, k, v = args
    timeout = options.pop("timeout", None)
    key: tuple[object, ...] | None = None
    lane = router.live_lane()
    if lane is not None and type(layer) is int and (not options or _are_plain(options)):
        view = _arrays.host_view
        keys, values, queries = view("k", k), view("v", v), view("q", q)
        if keys is not None and values is not None and queries is not None:
            key = (
                (keys.shape, values.shape, queries.shape),
                (keys.dtype, values.dtype, queries.dtype, type(q)),
                tuple(options.items()) if options else None,
            )
            if (routine := lane.routines.get(key)) is not None:
                deadline = None if timeout is None else _deadlines.after(timeout)
                result = _repeat(lane, routine, cache, layer, (keys, values, queries), deadline)
                if result is not None:
                    return result
                key, timeout = None, _deadlines.seconds_left(deadline)

    made = step.attend((cache,), layer, q, k, v, timeout=timeout, **options)
    result = step.run(router, made)
    if key is not None and lane is not None and len(k) > 0 and Routine.fits(made):
        if len(lane.routines) >= _MOST_ROUTINES:
            lane.routines.clear()
        lane.routines[key] = Routine(made, step.ATTENTION_FIELD)
    return result


def _are_plain(options: dict[str, Any]) -> bool:
    """Whether they can be a key. A tensor or a list may change after it has been passed."""
    for name, value in options.items():
        if name not in _REPEATABLE:
            return False
        if not _PLAIN_TYPES.issuperset(map(type, value) if type(value) is tuple else [type(value)]):
            return False
    return True


def _repeat(
    lane: Lane,
    routine: Routine,
    cache: Ledger,
    layer: int,
    kvq: tuple[_arrays.Array, ...],
    deadline: float | None,
) -> Any:
    """Returns None, with nothing appended, if the step needs more than a routine does."""
    tokens = len(kvq[0])
    try:
        length, field = step.claim(cache, layer, kvq, len(kvq[2]), tokens)
        result = lane.repeat(routine, step.layer_field(layer) + field, kvq, deadline)
        if result is not None:
            cache.lengths[layer] = length + tokens
        return result
    except _errors.Error as error:
        if error.code not in step.RECOVERABLE:
            raise
        return None
    finally:
        cache.release(layer, kvq)
