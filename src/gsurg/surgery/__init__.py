"""The core: pass protocol, runner, samples, verification, lineage and the run folder."""
