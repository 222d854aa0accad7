"""Test a live participant, in any language, against the barrier's rules."""

from tcc.check.findings import CannotCheck, Fault, Finding, Status
from tcc.check.junit import junit_xml
from tcc.check.probe import Probe
from tcc.check.runner import check
from tcc.check.target import Target

__all__ = ["CannotCheck", "Fault", "Finding", "Probe", "Status", "Target", "check", "junit_xml"]
