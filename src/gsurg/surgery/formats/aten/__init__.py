"""Programs from `torch.export`: at the ATen level, as `.pt2` files hold them, and at the edge level."""
