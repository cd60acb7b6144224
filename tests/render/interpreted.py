"""Runs the GPU kernels on the CPU in Triton's interpreter. Import this only with TRITON_INTERPRET=1.

The interpreter cannot execute PTX, so this module replaces each intrinsic of `kernels.warp` with an emulation.
"""

from functools import partial

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from wandersplat.render.gpu import backend
from wandersplat.render.gpu.kernels import warp

_shared_memory = np.zeros(12288, np.int32)
_original_create_splat = InterpreterBuilder.create_splat


def _convert_to_array(value):
    return value.handle.data if isinstance(value, tl.tensor) else np.array([int(value)])


def _create_tensor_like(template, words, dtype=tl.int32):
    """Return a tensor with the shape of `template` and the bits of the int32 `words`."""
    data = np.broadcast_to(words, _convert_to_array(template).shape).astype(np.int32)
    if dtype == tl.float32:
        data = data.view(np.float32)
    tensor_type = tl.block_type(dtype, list(data.shape)) if data.size > 1 else dtype
    return tl.tensor(TensorHandle(data, dtype), tensor_type)


def _flush_to_zero(value):
    return tl.where(value < 2.0**-126, 0.0, value)


def _emulate_ballot(predicate):
    warp_masks = np.packbits(_convert_to_array(predicate), bitorder="little").view(np.int32)
    return _create_tensor_like(predicate, warp_masks.repeat(32))


def _emulate_match_any(value):
    lane_values = _convert_to_array(value)
    masks = np.packbits(lane_values[:, None] == lane_values, axis=1, bitorder="little").view(np.int32)
    return _create_tensor_like(value, masks[:, 0])


def _emulate_shuffle(value, source_lane):
    return _create_tensor_like(value, _convert_to_array(value)[_convert_to_array(source_lane) & 31])


def _count_bits(mask):
    return _create_tensor_like(mask, np.bitwise_count(_convert_to_array(mask).view(np.uint32)))


def _load_global(word_count, pointer, mask):
    return tuple(tl.load(pointer + i, tl.cast(mask, tl.int1), 0) for i in range(word_count))


def _store_global(pointer, *words_and_mask):
    mask = words_and_mask[-1].to(tl.int1)
    for i, word in enumerate(words_and_mask[:-1]):
        tl.store(pointer.to(tl.pointer_type(word.dtype)) + i, word, mask)


def _load_shared(word_count, address, dtype):
    word_indices = _convert_to_array(address) // 4
    return tuple(_create_tensor_like(address, _shared_memory[word_indices + i], dtype) for i in range(word_count))


def _store_shared(address, words, mask):
    word_indices = _convert_to_array(address) // 4
    is_stored = np.broadcast_to(_convert_to_array(mask) != 0, word_indices.shape)
    for i, word in enumerate(words):
        dtype = np.float32 if word.dtype.is_floating() else np.int32
        bits = _convert_to_array(word).astype(dtype).view(np.int32)
        _shared_memory[word_indices[is_stored] + i] = bits[is_stored]


def _increment_shared(address, mask):
    word_indices = _convert_to_array(address) // 4
    previous_values = np.zeros_like(word_indices)
    for lane in reversed(np.flatnonzero(_convert_to_array(mask))):  # The kernels must not rely on the order of atomics.
        previous_values[lane] = _shared_memory[word_indices[lane]]
        _shared_memory[word_indices[lane]] += 1
    return _create_tensor_like(address, previous_values)


def _create_splat(builder, block_type, value):
    """Broadcast a scalar comparison as booleans. The interpreter uses integers, which Triton 3.9 rejects as a mask."""
    if value.data.dtype == bool:
        value = TensorHandle(value.data, tl.int1)
    return _original_create_splat(builder, block_type, value)


InterpreterBuilder.create_splat = _create_splat
backend.validate_build_tools = lambda: None

vars(warp).update(
    ballot_sync=_emulate_ballot,
    match_any_sync=_emulate_match_any,
    shuffle_sync=_emulate_shuffle,
    sync_warp=lambda: None,
    count_bits=_count_bits,
    exp2_ftz=lambda x: _flush_to_zero(tl.exp2(x)),
    attenuate_ftz=lambda transmittance, alpha: _flush_to_zero(transmittance * (1 - alpha)),
    load_global2=partial(_load_global, 2),
    load_global4=partial(_load_global, 4),
    store_global2=_store_global,
    store_global4=_store_global,
    reduce_add_global=lambda pointer, value, mask: tl.atomic_add(pointer, value, mask),
    allocate_shared=lambda size_bytes: tl.full((), 0, tl.int32),
    load_shared=lambda address: _load_shared(1, address, tl.int32)[0],
    load_shared2=partial(_load_shared, 2),
    load_shared4=partial(_load_shared, 4),
    store_shared=lambda address, value, mask: _store_shared(address, (value,), mask),
    store_shared2=lambda address, x, y, mask: _store_shared(address, (x, y), mask),
    store_shared4=lambda address, *words: _store_shared(address, words, True),
    increment_shared=_increment_shared,
)


class InterpretedBackend(backend.GpuBackend):
    """The GPU back end without pinned memory, streams or graphs."""

    def _allocate_pinned(self, shape, dtype):
        return torch.zeros(shape, dtype=dtype)

    def _enqueue_batch(self, layout, state):
        with np.errstate(all="ignore"):  # Masked lanes compute on arbitrary values.
            for branch in range(layout.branch_count):
                self._launch_branch(layout, state.capacity, branch)

    def _synchronize_stream(self):
        pass

    def _get_warp_count(self):
        return 2
