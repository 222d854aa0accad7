"""Findings as JUnit XML, which CI servers display."""

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tcc.check.findings import Finding, Status

_TAGS = {Status.FAULT: "failure", Status.UNCHECKED: "error", Status.SKIPPED: "skipped"}


def junit_xml(name: str, findings: Sequence[Finding]) -> bytes:
    counts = Counter(finding.status for finding in findings)
    suites = Element("testsuites")
    suite = SubElement(
        suites,
        "testsuite",
        name=name,
        tests=str(len(findings)),
        failures=str(counts[Status.FAULT]),
        errors=str(counts[Status.UNCHECKED]),
        skipped=str(counts[Status.SKIPPED]),
        time=f"{sum(finding.seconds for finding in findings):.3f}",
    )
    for finding in findings:
        case = SubElement(suite, "testcase", classname="tcc check", name=finding.case, time=f"{finding.seconds:.3f}")
        if finding.status in _TAGS:
            result = SubElement(case, _TAGS[finding.status], message=finding.detail)
            result.text = "\n".join(finding.calls)
            if finding.fault:
                result.set("type", str(finding.fault))
                result.text += f"\nFix: {finding.fix}"
    indent(suites)
    xml: bytes = tostring(suites, encoding="utf-8", xml_declaration=True)
    return xml
