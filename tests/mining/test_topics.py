import numpy as np
import pytest
from scipy.stats import fisher_exact

from curation.mining.topics import MIN_LIFT, is_overrepresented


@pytest.mark.parametrize(("size", "baseline_size"), [(5, 10), (300, 500), (2000, 12)])
def test_overrepresentation_agrees_with_scipy(size, baseline_size):
    rng = np.random.default_rng(0)
    counts, baseline_counts = rng.integers(0, size + 1, 200), rng.integers(0, baseline_size + 1, 200) // 3
    expected_flags = [
        count / size >= MIN_LIFT * baseline_count / baseline_size
        and fisher_exact([[count, size - count], [baseline_count, baseline_size - baseline_count]], "greater")[1] < 0.01
        for count, baseline_count in zip(counts, baseline_counts, strict=True)
    ]
    assert 0 < sum(expected_flags) < len(expected_flags)
    assert is_overrepresented(counts, size, baseline_counts, baseline_size, 0.01).tolist() == expected_flags
