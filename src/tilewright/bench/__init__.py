"""The kernel benchmark: a dataset of kernel versions, and their timings in pairs.

from tilewright.bench import iter_pairs, load_dataset

for a, b, shape in iter_pairs(load_dataset("dataset")):
    print(a.id, b.id, shape, a.time_us(shape) / b.time_us(shape))
"""

from tilewright.bench.dataset.families import Family, Version, iter_pairs, load_dataset, load_family

__all__ = ["Family", "Version", "iter_pairs", "load_dataset", "load_family"]
