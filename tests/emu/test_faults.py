"""plant_faults.py is too slow for every change, but its list must keep up with the sources."""

from faults import FAULTS
from plant_faults import ROOT, planted_source


def test_every_fault_can_still_be_planted():
    for fault in FAULTS:
        assert planted_source(fault) != (ROOT / fault.path).read_text(), fault.description
