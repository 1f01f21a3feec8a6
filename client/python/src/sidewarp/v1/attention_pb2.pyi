from sidewarp.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Layout(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LAYOUT_BSHD: _ClassVar[Layout]
    LAYOUT_BHSD: _ClassVar[Layout]

class RoundMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROUND_MODE_RTNE: _ClassVar[RoundMode]
    ROUND_MODE_RTNA: _ClassVar[RoundMode]
    ROUND_MODE_RTZ: _ClassVar[RoundMode]
LAYOUT_BSHD: Layout
LAYOUT_BHSD: Layout
ROUND_MODE_RTNE: RoundMode
ROUND_MODE_RTNA: RoundMode
ROUND_MODE_RTZ: RoundMode

class AttentionRequest(_message.Message):
    __slots__ = ("q", "k", "v", "layout", "q_offset", "causal", "window_left", "window_right", "scale", "softcap", "mask", "alibi_slopes", "sinks", "cu_seqlens_q", "cu_seqlens_k", "q_descale", "k_descale", "v_descale", "round_mode", "return_lse", "return_timing", "out_placement", "lse_placement")
    Q_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    V_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    Q_OFFSET_FIELD_NUMBER: _ClassVar[int]
    CAUSAL_FIELD_NUMBER: _ClassVar[int]
    WINDOW_LEFT_FIELD_NUMBER: _ClassVar[int]
    WINDOW_RIGHT_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    SOFTCAP_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    ALIBI_SLOPES_FIELD_NUMBER: _ClassVar[int]
    SINKS_FIELD_NUMBER: _ClassVar[int]
    CU_SEQLENS_Q_FIELD_NUMBER: _ClassVar[int]
    CU_SEQLENS_K_FIELD_NUMBER: _ClassVar[int]
    Q_DESCALE_FIELD_NUMBER: _ClassVar[int]
    K_DESCALE_FIELD_NUMBER: _ClassVar[int]
    V_DESCALE_FIELD_NUMBER: _ClassVar[int]
    ROUND_MODE_FIELD_NUMBER: _ClassVar[int]
    RETURN_LSE_FIELD_NUMBER: _ClassVar[int]
    RETURN_TIMING_FIELD_NUMBER: _ClassVar[int]
    OUT_PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    LSE_PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    q: _tensor_pb2.Tensor
    k: _tensor_pb2.Tensor
    v: _tensor_pb2.Tensor
    layout: Layout
    q_offset: int
    causal: bool
    window_left: int
    window_right: int
    scale: float
    softcap: float
    mask: _tensor_pb2.Tensor
    alibi_slopes: _tensor_pb2.Tensor
    sinks: _tensor_pb2.Tensor
    cu_seqlens_q: _tensor_pb2.Tensor
    cu_seqlens_k: _tensor_pb2.Tensor
    q_descale: float
    k_descale: float
    v_descale: float
    round_mode: RoundMode
    return_lse: bool
    return_timing: bool
    out_placement: _tensor_pb2.Placement
    lse_placement: _tensor_pb2.Placement
    def __init__(self, q: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., v: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., layout: _Optional[_Union[Layout, str]] = ..., q_offset: _Optional[int] = ..., causal: _Optional[bool] = ..., window_left: _Optional[int] = ..., window_right: _Optional[int] = ..., scale: _Optional[float] = ..., softcap: _Optional[float] = ..., mask: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., alibi_slopes: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sinks: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., cu_seqlens_q: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., cu_seqlens_k: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., q_descale: _Optional[float] = ..., k_descale: _Optional[float] = ..., v_descale: _Optional[float] = ..., round_mode: _Optional[_Union[RoundMode, str]] = ..., return_lse: _Optional[bool] = ..., return_timing: _Optional[bool] = ..., out_placement: _Optional[_Union[_tensor_pb2.Placement, _Mapping]] = ..., lse_placement: _Optional[_Union[_tensor_pb2.Placement, _Mapping]] = ...) -> None: ...

class AttentionResponse(_message.Message):
    __slots__ = ("out", "lse", "timing")
    OUT_FIELD_NUMBER: _ClassVar[int]
    LSE_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    out: _tensor_pb2.Tensor
    lse: _tensor_pb2.Tensor
    timing: _tensor_pb2.Timing
    def __init__(self, out: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lse: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., timing: _Optional[_Union[_tensor_pb2.Timing, _Mapping]] = ...) -> None: ...
