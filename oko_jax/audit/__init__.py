"""Whether a classifier's probabilities can be trusted: the numbers, and a verdict in words."""

from oko_jax.audit.findings import Finding
from oko_jax.audit.result import Audit, audit
from oko_jax.audit.verdict import Verdict

__all__ = ["Audit", "Finding", "Verdict", "audit"]
