"""Paths of test input data."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
RECORDED_DIRECTORY = ROOT / "tests/data/recorded"
SHARED_DIRECTORY = ROOT.parent / "shared"
PUBLIC_DATA_DIRECTORY = SHARED_DIRECTORY / "data/public"

requires_public_data = pytest.mark.skipif(
    not PUBLIC_DATA_DIRECTORY.is_dir(), reason="third-party data is stored outside the repository"
)
