"""MOVED"""

# ruff: noqa
from genbound.report.html import SIGNATURE as SIGNATURE
from genbound.report.html import fragment as fragment
from genbound.report.html import html as document

__all__ = ["SIGNATURE", "document", "fragment"]
