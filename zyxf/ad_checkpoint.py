"""Names values for the policies of `checkpoint`."""

from zyxf.transforms.autodiff.checkpoint import checkpoint_name

__all__ = ["checkpoint_name"]
