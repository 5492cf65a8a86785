"""MOVED"""

# ruff: noqa
from genbound.data.fingerprint import CHUNK_CELLS as CHUNK_CELLS
from genbound.data.fingerprint import canonical_column as canonical_column
from genbound.data.fingerprint import canonical_csr as canonical_csr
from genbound.data.fingerprint import canonical_numbers as canonical_numbers
from genbound.data.fingerprint import row_chunks as row_chunks

__all__ = ["CHUNK_CELLS", "canonical_column", "canonical_csr", "canonical_numbers", "row_chunks"]
