"""Logging, set up the same way by every service."""

import logging
import os


def configure_logging(service: str, level: str) -> None:
    """Libraries log warnings only, whatever the level: at INFO they report every HTTP call."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its faults reach us as exceptions
    logging.basicConfig(level=logging.WARNING, format=f"%(asctime)s %(levelname)s {service}: %(message)s", force=True)
    for package in ("mortise_cli", "mortise_common", "mortise_grammar", f"mortise_{service}"):
        logging.getLogger(package).setLevel(level.upper())
