"""Matmuls and convolutions in which one warp starts bulk copies, and warpgroups only multiply and write."""
