"""Prints `N passed, N failed, N skipped` for pytest's JUnit files, after the count of other failed stages."""

import sys
from collections import Counter
from xml.etree import ElementTree


def verdict(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def main(failed_stages: str, *paths: str) -> None:
    counts = Counter(verdict(case) for path in paths for case in ElementTree.parse(path).iter("testcase"))
    print(f"{counts['passed']} passed, {counts['failed'] + int(failed_stages)} failed, {counts['skipped']} skipped")


if __name__ == "__main__":
    main(*sys.argv[1:])
