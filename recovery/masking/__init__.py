"""Makes text and data fit to leave the database: without secrets, and of bounded size."""

from recovery.masking.secrets import mask, mask_data

__all__ = ["mask", "mask_data"]
