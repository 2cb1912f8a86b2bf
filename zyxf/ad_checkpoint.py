"""Names values for the policies of `checkpoint`, and shows what is kept."""

from zyxf.transforms.autodiff.checkpoint import checkpoint_name
from zyxf.transforms.autodiff.residuals import print_saved_residuals

__all__ = ["checkpoint_name", "print_saved_residuals"]
