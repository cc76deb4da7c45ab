"""What the pool's processes do."""

from mortise_compiler.lowering import lower

__all__ = ["lower"]
