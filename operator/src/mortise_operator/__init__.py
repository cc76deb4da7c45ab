"""Keeps workers running for ModelDeployments. Start reading at `control/controller.py`, then `deciding/plan.py`."""
