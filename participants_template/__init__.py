"""The participant service that `tcc new` writes."""

from participants_template.scaffold import FRAMEWORKS, KINDS, ScaffoldError, create

__all__ = ["FRAMEWORKS", "KINDS", "ScaffoldError", "create"]
