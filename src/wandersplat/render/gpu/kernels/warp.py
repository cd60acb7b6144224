"""CUDA intrinsics that Triton lacks, as inline PTX: warp primitives, vector accesses, shared memory and flush-to-zero.

The warp primitives require tensors with one element per thread, so that element i is in lane i % 32. Shared memory is
addressed in bytes. The last three arguments of `tl.inline_asm_elementwise` are the result type, whether the instruction
is pure, and the elements per call. An instruction without a result declares an unused one.
"""

import triton
import triton.language as tl

WARP_SIZE = tl.constexpr(32)
_INT32_X2 = tl.constexpr((tl.int32,) * 2)
_INT32_X4 = tl.constexpr((tl.int32,) * 4)


@triton.jit
def _bitcast_words(words: tl.tuple, element_type: tl.constexpr) -> tl.tuple:
    values = ()
    for i in tl.static_range(len(words)):
        values += (words[i].to(element_type, bitcast=True),)
    return values


@triton.jit
def ballot_sync(predicate: tl.tensor) -> tl.tensor:
    """`__ballot_sync`: return, in every lane, the mask whose bit i is lane i's predicate."""
    ptx: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1; }"
    return tl.inline_asm_elementwise(ptx, "=r,r", [predicate.to(tl.int32)], tl.int32, False, 1)


@triton.jit
def match_any_sync(value: tl.tensor) -> tl.tensor:
    """`__match_any_sync`: return the mask of the lanes that hold the same value as this lane."""
    ptx: tl.constexpr = "match.any.sync.b32 $0, $1, -1;"
    return tl.inline_asm_elementwise(ptx, "=r,r", [value], tl.int32, False, 1)


@triton.jit
def shuffle_sync(value: tl.tensor, source_lane: tl.tensor) -> tl.tensor:
    """`__shfl_sync`: return the int32 `value` of another lane."""
    ptx: tl.constexpr = "shfl.sync.idx.b32 $0, $1, $2, 31, -1;"
    return tl.inline_asm_elementwise(ptx, "=r,r,r", [value, source_lane], tl.int32, False, 1)


@triton.jit
def sync_warp() -> None:
    """`__syncwarp`: order the lanes' accesses to shared memory."""
    tl.inline_asm_elementwise("bar.warp.sync -1;", "=r", [], tl.int32, False, 1)


@triton.jit
def count_bits(mask: tl.tensor) -> tl.tensor:
    """`__popc`: return the number of set bits."""
    return tl.inline_asm_elementwise("popc.b32 $0, $1;", "=r,r", [mask], tl.int32, True, 1)


@triton.jit
def count_lower_lanes(mask: tl.tensor) -> tl.tensor:
    """Return the number of lanes in `mask` whose index is below this lane's."""
    return count_bits(mask & ~(-1 << (tl.arange(0, mask.shape[0]) % WARP_SIZE)))


@triton.jit
def compact_lanes(predicate: tl.tensor) -> tl.tuple:
    """Return the exclusive prefix sum and the total of a predicate over the warp, for stream compaction."""
    mask = ballot_sync(predicate)
    return count_lower_lanes(mask), count_bits(mask)


@triton.jit
def exp2_ftz(x: tl.tensor) -> tl.tensor:
    """Return 2^x, flushed to zero below 2^-126."""
    return tl.inline_asm_elementwise("ex2.approx.ftz.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


@triton.jit
def attenuate_ftz(transmittance: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    """Return transmittance * (1 - alpha), flushed to zero below 2^-126. The alpha of a coarse Gaussian may exceed 1."""
    ptx: tl.constexpr = "{ .reg .f32 negated; neg.ftz.f32 negated, $2; fma.rn.ftz.sat.f32 $0, negated, $1, $1; }"
    return tl.inline_asm_elementwise(ptx, "=r,r,r", [transmittance, alpha], tl.float32, True, 1)


@triton.jit
def load_global2(pointer: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Load two words from an 8-byte boundary. Masked lanes receive zeros."""
    ptx: tl.constexpr = """{ .reg .pred p; setp.ne.b32 p, $3, 0; mov.b32 $0, 0; mov.b32 $1, 0;
        @p ld.global.v2.b32 {$0, $1}, [$2]; }"""
    operands = [pointer.to(tl.int64), tl.cast(mask, tl.int32)]
    words = tl.inline_asm_elementwise(ptx, "=&r,=&r,l,r", operands, _INT32_X2, False, 1)
    return _bitcast_words(words, pointer.dtype.element_ty)


@triton.jit
def load_global4(pointer: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Load four words from a 16-byte boundary. Masked lanes receive zeros."""
    ptx: tl.constexpr = """{ .reg .pred p; setp.ne.b32 p, $5, 0; mov.b32 $0, 0; mov.b32 $1, 0; mov.b32 $2, 0;
        mov.b32 $3, 0; @p ld.global.v4.b32 {$0, $1, $2, $3}, [$4]; }"""
    operands = [pointer.to(tl.int64), tl.cast(mask, tl.int32)]
    words = tl.inline_asm_elementwise(ptx, "=&r,=&r,=&r,=&r,l,r", operands, _INT32_X4, False, 1)
    return _bitcast_words(words, pointer.dtype.element_ty)


@triton.jit
def store_global2(pointer: tl.tensor, x: tl.tensor, y: tl.tensor, mask: tl.tensor) -> None:
    """Store two words at an 8-byte boundary."""
    ptx: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $4, 0; @p st.global.v2.b32 [$1], {$2, $3}; }"
    operands = [pointer.to(tl.int64), x, y, mask.to(tl.int32)]
    tl.inline_asm_elementwise(ptx, "=r,l,r,r,r", operands, tl.int32, False, 1)


@triton.jit
def store_global4(pointer: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, w: tl.tensor, mask: tl.tensor) -> None:
    """Store four words at a 16-byte boundary."""
    ptx: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $6, 0; @p st.global.v4.b32 [$1], {$2, $3, $4, $5}; }"
    operands = [pointer.to(tl.int64), x, y, z, w, mask.to(tl.int32)]
    tl.inline_asm_elementwise(ptx, "=r,l,r,r,r,r,r", operands, tl.int32, False, 1)


@triton.jit
def reduce_add_global(pointer: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    """Add to an int32 atomically. Unlike `tl.atomic_add`, this does not wait for the previous value."""
    ptx: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $3, 0; @p red.relaxed.gpu.global.add.s32 [$1], $2; }"
    operands = [pointer.to(tl.int64), value, mask.to(tl.int32)]
    tl.inline_asm_elementwise(ptx, "=r,l,r,r", operands, tl.int32, False, 1)


@triton.jit
def allocate_shared(size_bytes: tl.constexpr) -> tl.tensor:
    """Return the address of this program's block of shared memory. Call it once, at the start of a kernel."""
    ptx: tl.constexpr = f"{{ .shared .align 16 .b8 shared_block[{size_bytes}]; mov.u32 $0, shared_block; }}"
    return tl.inline_asm_elementwise(ptx, "=r", [], tl.int32, False, 1)


@triton.jit
def load_shared(address: tl.tensor) -> tl.tensor:
    """Load one int32 from shared memory."""
    return tl.inline_asm_elementwise("ld.shared.b32 $0, [$1];", "=r,r", [address], tl.int32, False, 1)


@triton.jit
def load_shared2(address: tl.tensor, element_type: tl.constexpr) -> tl.tuple:
    """Load two words from an 8-byte boundary of shared memory."""
    ptx: tl.constexpr = "ld.shared.v2.b32 {$0, $1}, [$2];"
    words = tl.inline_asm_elementwise(ptx, "=r,=r,r", [address], _INT32_X2, False, 1)
    return _bitcast_words(words, element_type)


@triton.jit
def load_shared4(address: tl.tensor, element_type: tl.constexpr) -> tl.tuple:
    """Load four words from a 16-byte boundary of shared memory."""
    ptx: tl.constexpr = "ld.shared.v4.b32 {$0, $1, $2, $3}, [$4];"
    words = tl.inline_asm_elementwise(ptx, "=r,=r,=r,=r,r", [address], _INT32_X4, False, 1)
    return _bitcast_words(words, element_type)


@triton.jit
def store_shared(address: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    """Store one word in shared memory."""
    ptx: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $3, 0; @p st.shared.b32 [$1], $2; }"
    tl.inline_asm_elementwise(ptx, "=r,r,r,r", [address, value, tl.cast(mask, tl.int32)], tl.int32, False, 1)


@triton.jit
def store_shared2(address: tl.tensor, x: tl.tensor, y: tl.tensor, mask: tl.tensor) -> None:
    """Store two words at an 8-byte boundary of shared memory."""
    ptx: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $4, 0; @p st.shared.v2.b32 [$1], {$2, $3}; }"
    tl.inline_asm_elementwise(ptx, "=r,r,r,r,r", [address, x, y, tl.cast(mask, tl.int32)], tl.int32, False, 1)


@triton.jit
def store_shared4(address: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, w: tl.tensor) -> None:
    """Store four words at a 16-byte boundary of shared memory, in every lane."""
    ptx: tl.constexpr = "st.shared.v4.b32 [$1], {$2, $3, $4, $5};"
    tl.inline_asm_elementwise(ptx, "=r,r,r,r,r,r", [address, x, y, z, w], tl.int32, False, 1)


@triton.jit
def increment_shared(address: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Add 1 atomically to an int32 in shared memory, and return its previous value."""
    ptx: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $2, 0; @p atom.shared.add.s32 $0, [$1], 1; }"
    return tl.inline_asm_elementwise(ptx, "=r,r,r", [address, mask.to(tl.int32)], tl.int32, False, 1)
