"""The Triton kernels. `gpu.pipeline` gives their order, `gpu.workspace` their buffers, and `formats` the records.

Most kernels run with one warp per program on (32,) tensors, so that element i is in lane i. A value that is equal in
all lanes is converted to a scalar with `tl.max`. Pointer arguments have the names of the workspace's buffers, and
scalar arguments those of the fields of `Layout`.

In Triton 3.6, concatenating tuples removes the field names of their elements, so those are named again when read.
"""
