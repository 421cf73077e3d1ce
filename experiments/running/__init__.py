"""What a run of either model needs: its folder, its lock, its hosts and its clock."""
