"""The default fit: one convex problem over all the blocks, on a frozen backbone."""
