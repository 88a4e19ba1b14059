"""The final steps of publishing a set version, shared by mining, review and erasure."""
