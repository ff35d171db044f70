"""The detectors of three papers, to compare with."""
