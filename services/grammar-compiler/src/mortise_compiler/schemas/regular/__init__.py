"""Regular languages over code points: what patterns, formats and bounded numbers allow."""
